# Each file of lowerings has a table of its own, and functions named after their ops.
regrad_layer(onnx USES ops LIBRARIES ${RE2_LIBRARY} ${UTF8PROC_LIBRARY} APART /lowerings/
             PRECOMPILE <fmt/format.h> <ops/ops.hpp> <onnx/lower/registry.hpp>)
target_include_directories(regrad_onnx SYSTEM PRIVATE ${FAST_FLOAT_INCLUDE_DIR})
