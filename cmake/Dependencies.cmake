# The libraries that a build needs, how each is found, and its package in each package manager.
# A header or a library sets the variable that its row begins with.

set(REGRAD_MANAGERS "apt install" "conda install -c conda-forge" "brew install" "vcpkg install")
set(REGRAD_DEPENDENCIES
  # name                  found as                         apt                conda         Homebrew      vcpkg
  "CLI11                  package  CLI11                   libcli11-dev       cli11         cli11         cli11"
  "fmt                    package  fmt                     libfmt-dev         fmt           fmt           fmt"
  "GTest                  package  GTest                   libgmock-dev       gmock         googletest    gtest"
  "hwy                    package  hwy                     libhwy-dev         libhwy        highway       highway"
  "nlohmann_json          package  nlohmann_json           nlohmann-json3-dev nlohmann_json nlohmann-json nlohmann-json"
  "Python                 package  Python                  python3-dev        python        python        python3"
  "ZLIB                   package  ZLIB                    zlib1g-dev         zlib          zlib          zlib"
  "RE2_LIBRARY            library  re2                     libre2-dev         re2           re2           re2"
  "UTF8PROC_LIBRARY       library  utf8proc                libutf8proc-dev    libutf8proc   utf8proc      utf8proc"
  "FAST_FLOAT_INCLUDE_DIR header   fast_float/fast_float.h libfast-float-dev  fast_float    fast_float    fast-float"
  "JPEG_INCLUDE_DIR       header   jpeglib.h               libjpeg-dev        libjpeg-turbo jpeg-turbo    libjpeg-turbo"
  "OPENJPEG_INCLUDE_DIR   header   openjpeg.h              libopenjp2-7-dev   openjpeg      openjpeg      openjpeg"
  "PNG_INCLUDE_DIR        header   png.h                   libpng-dev         libpng        libpng        libpng"
  "TIFF_INCLUDE_DIR       header   tiffio.h                libtiff-dev        libtiff       libtiff       tiff"
  "WEBP_INCLUDE_DIR       header   webp/decode.h           libwebp-dev        libwebp-base  webp          libwebp"
  "XBYAK_INCLUDE_DIR      header   xbyak/xbyak.h           libxbyak-dev       xbyak         xbyak         xbyak"
  "XXHASH_INCLUDE_DIR     header   xxhash.h                libxxhash-dev      xxhash        xxhash        xxhash")

# regrad_find(<name>... [WITH <argument of find_package>...])
# Finds them all, or stops with the commands that install those that are missing. It is a macro so
# that the caller sees what find_package sets.
macro(regrad_find)
  cmake_parse_arguments(wanted "" "" WITH ${ARGN})
  set(missing "")
  set(commands ${REGRAD_MANAGERS})
  foreach(name ${wanted_UNPARSED_ARGUMENTS})
    set(row ${REGRAD_DEPENDENCIES})
    list(FILTER row INCLUDE REGEX "^${name} ")
    separate_arguments(packages UNIX_COMMAND "${row}")
    list(POP_FRONT packages found kind what)
    if(kind STREQUAL "header")
      find_path(${name} ${what} PATH_SUFFIXES openjpeg-2.5 openjpeg-2.4)
    elseif(kind STREQUAL "library")
      find_library(${name} ${what})
    else()
      find_package(${what} ${wanted_WITH} QUIET)
      set(found ${name}_FOUND)
    endif()
    if(NOT ${found})
      list(APPEND missing "the ${kind} ${what}")
      foreach(i RANGE 3)
        list(GET packages ${i} package)
        list(TRANSFORM commands APPEND " ${package}" AT ${i})
      endforeach()
    endif()
  endforeach()
  if(missing)
    list(JOIN missing ", " missing)
    list(JOIN commands "\n  " commands)
    message(FATAL_ERROR "Regrad needs ${missing}. Run one of these:\n  ${commands}\n"
                        "If they are installed already, add their prefix to CMAKE_PREFIX_PATH.")
  endif()
endmacro()
