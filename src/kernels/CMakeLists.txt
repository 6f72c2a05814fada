regrad_layer(kernels USES base LIBRARIES hwy::hwy)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  find_path(XBYAK_INCLUDE_DIR xbyak/xbyak.h REQUIRED)
  target_include_directories(regrad_kernels SYSTEM PRIVATE ${XBYAK_INCLUDE_DIR})
endif()
