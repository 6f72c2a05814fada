find_library(RE2_LIBRARY re2 REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
# Each file of lowerings has a table of its own, and functions named after their ops.
regrad_layer(onnx USES ops LIBRARIES ${RE2_LIBRARY} ${UTF8PROC_LIBRARY} APART /lowerings/
             PRECOMPILE <ops/ops.hpp> <onnx/lower/registry.hpp>)

find_path(FAST_FLOAT_INCLUDE_DIR fast_float/fast_float.h REQUIRED)
target_include_directories(regrad_onnx SYSTEM PRIVATE ${FAST_FLOAT_INCLUDE_DIR})
