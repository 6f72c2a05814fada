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

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# Only the multiply-adds that the code spells out are fused, so results do not vary by compiler.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(-Wno-restrict) # g++ 12 reports it falsely for std::string's operator+
endif()
if(REGRAD_WERROR)
  add_compile_options(-Werror)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # The stable_sort of libstdc++ 12 calls a function that it has itself deprecated.
    add_compile_options(-Wno-deprecated-declarations)
  endif()
endif()

# regrad_layer(<name> [USES <layer>...] [LIBRARIES <target>...])
# Builds the sources under the current folder into regrad_<name>.
function(regrad_layer name)
  cmake_parse_arguments(ARG "" "" "USES;LIBRARIES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(TRANSFORM ARG_USES PREPEND regrad_)
  add_library(regrad_${name} STATIC ${sources})
  target_include_directories(regrad_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                   ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(regrad_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LIBRARIES})
  set_property(GLOBAL APPEND PROPERTY REGRAD_OBJECTS $<TARGET_OBJECTS:regrad_${name}>)
endfunction()

# regrad_test(<name> <target>...)
# Builds the sources in tests/cpp/<name>/ into the test program <name>_test.
function(regrad_test name)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/cpp/${name}/*.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests/cpp)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
