# Cross-compiles for macOS on Apple silicon, with Zig's Clang and its copy of Apple's C headers.
# CROSS_ROOT is a folder with those tools and the libraries, as scripts/macos makes one.

set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES CROSS_ROOT)
set(CMAKE_C_COMPILER ${CROSS_ROOT}/bin/cc)
set(CMAKE_CXX_COMPILER ${CROSS_ROOT}/bin/c++)
set(CMAKE_AR ${CROSS_ROOT}/bin/ar CACHE FILEPATH "")
set(CMAKE_RANLIB ${CROSS_ROOT}/bin/ranlib CACHE FILEPATH "")
# Apple's tool for changing a library's paths is not here, so they are final from the start.
set(CMAKE_INSTALL_NAME_TOOL true CACHE FILEPATH "")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG -Wl,-rpath,)
set(CMAKE_EXE_LINKER_FLAGS_INIT -L${CROSS_ROOT}/usr/lib)
set(CMAKE_SHARED_LINKER_FLAGS_INIT -L${CROSS_ROOT}/usr/lib)

set(CMAKE_FIND_ROOT_PATH ${CROSS_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
