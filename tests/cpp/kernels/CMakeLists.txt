regrad_test(kernels regrad_kernels hwy::hwy)
if(WIN32)
  target_link_libraries(kernels_test PRIVATE -l:libquadmath.a)
endif()
