regrad_layer(ops USES ir)
