regrad_layer(generate USES model)
