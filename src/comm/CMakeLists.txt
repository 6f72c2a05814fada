regrad_layer(comm USES base)
