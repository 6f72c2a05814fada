regrad_layer(data USES base LIBRARIES ZLIB::ZLIB)
