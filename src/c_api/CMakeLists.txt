regrad_layer(c_api USES api)
