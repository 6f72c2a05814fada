cmake_minimum_required(VERSION 3.25)
project(regrad VERSION 0.1.0 LANGUAGES CXX)

option(REGRAD_TESTS "Build the C++ tests and benchmarks" OFF)
option(REGRAD_PYTHON "Build the Python extension" OFF)
option(REGRAD_WERROR "Treat compiler warnings as errors" OFF)
option(REGRAD_UNITY "Compile the files of a folder as one, and precompile headers" ON)

include(cmake/Layers.cmake)

find_package(Threads REQUIRED)
include(cmake/Dependencies.cmake)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(for_this_processor XBYAK_INCLUDE_DIR)
endif()
regrad_find(CLI11 fmt hwy nlohmann_json ZLIB RE2_LIBRARY UTF8PROC_LIBRARY FAST_FLOAT_INCLUDE_DIR
            JPEG_INCLUDE_DIR OPENJPEG_INCLUDE_DIR PNG_INCLUDE_DIR TIFF_INCLUDE_DIR WEBP_INCLUDE_DIR
            XXHASH_INCLUDE_DIR ${for_this_processor})
include_directories(SYSTEM ${XXHASH_INCLUDE_DIR})
if(fmt_VERSION VERSION_GREATER_EQUAL 11)
  # It has fmt::format and fmt::join in other headers than before, and this one brings both.
  set_property(TARGET fmt::fmt APPEND PROPERTY INTERFACE_PRECOMPILE_HEADERS <fmt/ranges.h>)
endif()

foreach(layer base kernels ir ops autodiff patterns onnx train plan backends data comm runtime model
              generate task trainer fit api c_api)
  add_subdirectory(src/${layer})
endforeach()
include(cmake/Library.cmake)
add_subdirectory(cli)
add_subdirectory(python)

if(REGRAD_TESTS)
  enable_testing()
  regrad_find(GTest)
  add_subdirectory(tests/cpp)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
