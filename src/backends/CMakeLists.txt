regrad_layer(backends USES plan kernels)

# The GPU's sources are compiled at run time, so the library holds their text.
file(GLOB device_files CONFIGURE_DEPENDS cuda/device/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_files})
set(entries "")
foreach(path ${device_files})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"cuh(${text})cuh\"},\n")
endforeach()
file(CONFIGURE OUTPUT cuda_device_files.inc CONTENT "@entries@" @ONLY)
target_include_directories(regrad_backends PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
