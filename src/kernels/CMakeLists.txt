regrad_layer(kernels USES base LIBRARIES hwy::hwy)
