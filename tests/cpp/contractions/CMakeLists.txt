regrad_test(contractions regrad_kernels hwy::hwy)
