regrad_layer(onnx USES ops)

find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
target_include_directories(regrad_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
