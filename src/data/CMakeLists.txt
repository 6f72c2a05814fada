regrad_layer(data USES base LIBRARIES ZLIB::ZLIB ${UTF8PROC_LIBRARY} nlohmann_json::nlohmann_json)
target_include_directories(regrad_data SYSTEM PRIVATE ${FAST_FLOAT_INCLUDE_DIR})
