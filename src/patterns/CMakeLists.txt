regrad_layer(patterns USES ops)
