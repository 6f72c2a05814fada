regrad_layer(ir USES base)
