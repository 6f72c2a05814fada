regrad_layer(train USES ops)
