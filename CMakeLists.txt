cmake_minimum_required(VERSION 3.25)
project(regrad VERSION 0.1.0 LANGUAGES CXX)

option(REGRAD_TESTS "Build the C++ tests and benchmarks" OFF)
option(REGRAD_PYTHON "Build the Python extension" OFF)
option(REGRAD_WERROR "Treat compiler warnings as errors" OFF)
option(REGRAD_UNITY "Compile the files of a folder as one, and precompile headers" ON)

include(cmake/Layers.cmake)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(ZLIB REQUIRED)

foreach(layer base kernels ir ops autodiff patterns onnx train plan backends data comm runtime model
              generate task trainer fit api c_api)
  add_subdirectory(src/${layer})
endforeach()
include(cmake/Library.cmake)
add_subdirectory(cli)
add_subdirectory(python)

if(REGRAD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  add_subdirectory(tests/cpp)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
