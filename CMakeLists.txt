cmake_minimum_required(VERSION 3.25)
project(regrad VERSION 0.1.0 LANGUAGES CXX)

option(REGRAD_TESTS "Build the C++ tests and benchmarks" OFF)
option(REGRAD_PYTHON "Build the Python extension" OFF)
option(REGRAD_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Layers.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(ZLIB REQUIRED)

foreach(folder src/base src/kernels src/ir src/ops src/autodiff src/patterns src/onnx src/train
               src/plan src/backends src/data src/session cli python)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt AND NOT folder IN_LIST REGRAD_SKIP)
    add_subdirectory(${folder})
  endif()
endforeach()

if(REGRAD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  foreach(folder tests/cpp bench examples)
    if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
      add_subdirectory(${folder})
    endif()
  endforeach()
endif()
