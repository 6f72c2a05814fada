# A stand-in for NVIDIA's libraries, which tests/python/support/fake_gpu.py puts in their place.
if(NOT REGRAD_PYTHON)
  return()
endif()

# This kind of AddressSanitizer needs no runtime: it calls functions of kernels.cpp at each access.
set(check_accesses -fsanitize=kernel-address)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)  # whose default is to use shadow memory
  foreach(option globals stack instrumentation-with-call-threshold)
    string(APPEND check_accesses " -mllvm -asan-${option}=0")
  endforeach()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(fake_cuda SHARED ${sources})
target_link_libraries(fake_cuda PRIVATE regrad_base ${CMAKE_DL_LIBS})
target_compile_definitions(fake_cuda PRIVATE
  COMPILER="${CMAKE_CXX_COMPILER}"
  CHECK_ACCESSES="${check_accesses}"
  DEVICE_FOLDER="${PROJECT_SOURCE_DIR}/src/backends/cuda/device"
  SHIM="${CMAKE_CURRENT_SOURCE_DIR}/shim.cuh"
  SELF="$<TARGET_FILE:fake_cuda>")
# Threads are switched by longjmp, which the fortified one refuses between stacks.
target_compile_options(fake_cuda PRIVATE -U_FORTIFY_SOURCE)
