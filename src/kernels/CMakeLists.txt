# Highway includes a file once for each instruction set.
regrad_layer(kernels USES base LIBRARIES hwy::hwy APART . PRECOMPILE <base/thread_pool.hpp>)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_include_directories(regrad_kernels SYSTEM PRIVATE ${XBYAK_INCLUDE_DIR})
endif()

# Vectors of addresses would take the micro-kernel's registers, and its time.
set_source_files_properties(gemm/microkernel.cpp PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)
