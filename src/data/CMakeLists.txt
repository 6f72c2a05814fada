find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
regrad_layer(data USES base LIBRARIES ZLIB::ZLIB ${UTF8PROC_LIBRARY})

find_path(JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
find_path(FAST_FLOAT_INCLUDE_DIR fast_float/fast_float.h REQUIRED)
target_include_directories(regrad_data SYSTEM PRIVATE ${JSON_INCLUDE_DIR} ${FAST_FLOAT_INCLUDE_DIR})
