# For `bundle`: the Python extension alone, for another interpreter, on the release build's libraries.
cmake_minimum_required(VERSION 3.25)
project(regrad_extension CXX)

set(CMAKE_BUILD_TYPE Release)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(fmt REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS ${root}/python/native/*.cpp)
nanobind_add_module(_native NB_DOMAIN regrad NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(_native PROPERTIES UNITY_BUILD ON)
target_include_directories(_native PRIVATE ${root}/include)
target_link_libraries(_native PRIVATE ${root}/build/release/cli/libregrad_cli.a
                                      ${root}/build/release/lib/libregrad.so fmt::fmt utf8proc)
