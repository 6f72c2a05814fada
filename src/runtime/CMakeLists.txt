regrad_layer(runtime USES autodiff patterns backends)
