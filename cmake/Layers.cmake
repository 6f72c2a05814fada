# Compiler settings, and the function that makes one library of each folder under src/.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/System.cmake)

find_program(CCACHE ccache)
# pip builds in a new folder each time, where a cache would only cost time.
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER AND NOT SKBUILD)
  # Without these, it would pass over all that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_SLOPPINESS=pch_defines,time_macros
                                  ${CCACHE})
endif()

# Only the multiply-adds that the code spells out are fused, so results do not vary by compiler.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(-Wno-restrict) # g++ 12 reports it falsely for std::string's operator+
  add_compile_options(-Wno-subobject-linkage) # it takes the files of a unity build for headers
endif()
if(REGRAD_WERROR)
  add_compile_options(-Werror)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # The stable_sort of libstdc++ 12 calls a function that it has itself deprecated.
    add_compile_options(-Wno-deprecated-declarations)
  endif()
endif()

# regrad_unity(<target> [APART <regex>] [PRECOMPILE <header>...])
# Most of the time of a build goes into headers and their templates, so the files of a folder are
# compiled as one, and their private names must differ. Those whose paths match APART stay apart,
# and share precompiled headers instead.
function(regrad_unity target)
  cmake_parse_arguments(ARG "" "APART" "PRECOMPILE" ${ARGN})
  if(NOT REGRAD_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
    cmake_path(GET path PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    if(NOT ARG_APART OR NOT path MATCHES "${ARG_APART}")
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
  if(ARG_APART)
    target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <functional> <map> <memory>
                              <span> <string> <vector> <fmt/core.h> ${ARG_PRECOMPILE})
  endif()
endfunction()

# regrad_layer(<name> [USES <layer>...] [LIBRARIES <target>...] [APART ...] [PRECOMPILE ...])
# Builds the sources under the current folder into regrad_<name>.
function(regrad_layer name)
  cmake_parse_arguments(ARG "" "APART" "USES;LIBRARIES;PRECOMPILE" ${ARGN})
  regrad_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  list(TRANSFORM ARG_USES PREPEND regrad_)
  add_library(regrad_${name} STATIC ${sources})
  target_include_directories(regrad_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                   ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(regrad_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LIBRARIES})
  regrad_unity(regrad_${name} APART ${ARG_APART} PRECOMPILE ${ARG_PRECOMPILE})
  set_property(GLOBAL APPEND PROPERTY REGRAD_OBJECTS $<TARGET_OBJECTS:regrad_${name}>)
endfunction()

# regrad_test(<name> <target>...)
# Builds the sources in tests/cpp/<name>/ into the test program <name>_test.
function(regrad_test name)
  regrad_sources(sources ${PROJECT_SOURCE_DIR}/tests/cpp/${name})
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests/cpp)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  regrad_unity(${name}_test APART . PRECOMPILE <gmock/gmock.h>)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
