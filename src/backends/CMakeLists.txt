regrad_layer(backends USES plan kernels)
