regrad_layer(data USES base LIBRARIES ZLIB::ZLIB)

find_path(JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
find_path(FAST_FLOAT_INCLUDE_DIR fast_float/fast_float.h REQUIRED)
target_include_directories(regrad_data SYSTEM PRIVATE ${JSON_INCLUDE_DIR} ${FAST_FLOAT_INCLUDE_DIR})
