regrad_layer(base LIBRARIES ${REGRAD_SYSTEM_LIBRARIES})
target_compile_options(regrad_base PUBLIC ${REGRAD_SYSTEM_OPTIONS})
target_link_libraries(regrad_base PUBLIC fmt::fmt Threads::Threads)

# The image libraries are opened when first needed, so only their headers are built against.
foreach(header jpeglib.h png.h webp/decode.h tiffio.h openjpeg.h)
  string(MAKE_C_IDENTIFIER "REGRAD_FOLDER_OF_${header}" folder)
  find_path(${folder} ${header} PATH_SUFFIXES openjpeg-2.5 openjpeg-2.4 REQUIRED)
  target_include_directories(regrad_base SYSTEM PRIVATE ${${folder}})
endforeach()
