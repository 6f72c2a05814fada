regrad_layer(autodiff USES ops)
