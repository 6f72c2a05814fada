regrad_layer(c_api USES session)
