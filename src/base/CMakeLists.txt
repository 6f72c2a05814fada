regrad_layer(base LIBRARIES ${REGRAD_SYSTEM_LIBRARIES})
target_compile_options(regrad_base PUBLIC ${REGRAD_SYSTEM_OPTIONS})
target_link_libraries(regrad_base PUBLIC fmt::fmt Threads::Threads)

# The image libraries are opened when first needed, so only their headers are built against.
target_include_directories(regrad_base SYSTEM PRIVATE ${JPEG_INCLUDE_DIR} ${PNG_INCLUDE_DIR}
                           ${WEBP_INCLUDE_DIR} ${TIFF_INCLUDE_DIR} ${OPENJPEG_INCLUDE_DIR})
