# The layers as one library, and what `cmake --install` lays down beside it.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

get_property(objects GLOBAL PROPERTY REGRAD_OBJECTS)
add_library(regrad SHARED ${objects})
add_library(regrad::regrad ALIAS regrad)
target_link_libraries(regrad PRIVATE regrad_c_api)
target_include_directories(regrad INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(regrad INTERFACE cxx_std_20)
set_target_properties(regrad PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(WIN32)
  set_target_properties(regrad PROPERTIES PREFIX "") # as other languages look for it
endif()
# The C functions; then namespace regrad's functions, const methods, type information and vtables.
regrad_exports(regrad "regrad_*" "_ZN6regrad*" "_ZNK6regrad*" "_ZT[ISV]N6regrad*")

if(SKBUILD)
  # The way from bin/ to site-packages depends on the version of Python, but the way back does not.
  # `pip install --target` would drop a folder named lib.
  install(TARGETS regrad DESTINATION ${SKBUILD_DATA_DIR}/libexec/regrad COMPONENT wheel)
  return()
endif()

set_target_properties(regrad PROPERTIES VERSION ${PROJECT_VERSION}
                                        SOVERSION ${PROJECT_VERSION_MAJOR})
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/regrad)
install(TARGETS regrad EXPORT regrad)
install(DIRECTORY include/regrad TYPE INCLUDE)
install(EXPORT regrad NAMESPACE regrad:: FILE regradConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(regradConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/regradConfigVersion.cmake DESTINATION ${package_folder})

# Its paths are relative to the file, since `cmake --install --prefix` chooses the prefix late.
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/regrad.pc.in regrad.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/regrad.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
