regrad_test(kernels regrad_kernels hwy::hwy)
