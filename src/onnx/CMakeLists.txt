find_library(RE2_LIBRARY re2 REQUIRED)
regrad_layer(onnx USES ops LIBRARIES ${RE2_LIBRARY})

find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
target_include_directories(regrad_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
