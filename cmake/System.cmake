# What differs between operating systems. Code for one of them lies in a folder of its name, and
# posix/ serves both Linux and macOS.

if(WIN32)
  set(REGRAD_OTHER_SYSTEMS "posix|linux|macos")
  if(MSVC OR NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # GCC does not align the stack for the vectors that it spills there (its bug 54412).
    message(FATAL_ERROR "On Windows, Regrad needs Clang for MinGW-w64; see docs/installing.md")
  endif()
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _WIN32_WINNT=0x0A00)
  set(REGRAD_SYSTEM_OPTIONS "SHELL:-include base/windows/libstdcxx.hpp")
  set(REGRAD_SYSTEM_LIBRARIES synchronization)
  # A program finds the libraries that lie beside it.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  # As much stack as Linux gives, since nested graphs are walked by recursion.
  add_link_options(LINKER:--stack,8388608)
elseif(APPLE)
  set(REGRAD_OTHER_SYSTEMS "linux|windows")
  set(REGRAD_SYSTEM_LIBRARIES iconv)
  set(REGRAD_ORIGIN @loader_path)
else()
  set(REGRAD_OTHER_SYSTEMS "macos|windows")
  set(REGRAD_SYSTEM_LIBRARIES ${CMAKE_DL_LIBS})
  set(REGRAD_ORIGIN $ORIGIN)
endif()

# regrad_sources(<variable> <folder>)
# The sources under a folder, but for those of other systems.
function(regrad_sources variable folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(${REGRAD_OTHER_SYSTEMS})/[^/]*$")
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# regrad_exports(<target> <pattern>...)
# Hides all other symbols. Visibility alone would leave the standard library's templates exported,
# which matters only on Linux: elsewhere a symbol is bound to the library that it was linked with.
function(regrad_exports target)
  if(WIN32)
    # All that is visible, and the conversion of paths in src/base/windows/libstdcxx.cpp.
    target_link_options(${target} PRIVATE LINKER:--export-all-symbols
                        LINKER:--Xlink=-export:_ZNKSt7codecvtIwciE5do_inERiPKcS3_RS3_PwS5_RS5_)
  elseif(NOT APPLE)
    set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.exports)
    file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${ARGN}; local: *; };\n")
    target_link_options(${target} PRIVATE LINKER:--version-script=${script}
                                          LINKER:-Bsymbolic-functions)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
  endif()
endfunction()
