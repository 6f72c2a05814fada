regrad_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
list(FILTER sources EXCLUDE REGEX "/native/main.cpp$")
# The Python extension has the command too, for `python -m regrad`.
add_library(regrad_cli STATIC ${sources})
target_link_libraries(regrad_cli PUBLIC regrad PRIVATE CLI11::CLI11 fmt::fmt
                                        nlohmann_json::nlohmann_json ${UTF8PROC_LIBRARY})
regrad_unity(regrad_cli)
# Its time goes into the library, and CLI11 is slow to optimise.
target_compile_options(regrad_cli PRIVATE $<$<CONFIG:Release>:-O1>)

add_executable(regrad_command native/main.cpp)
set_target_properties(regrad_command PROPERTIES OUTPUT_NAME regrad
                                                RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(regrad_command PRIVATE regrad_cli)

if(SKBUILD)
  # From bin/, and in the wheel.
  set_property(TARGET regrad_command PROPERTY INSTALL_RPATH $ORIGIN/../libexec/regrad
               $ORIGIN/../data/libexec/regrad)
  install(TARGETS regrad_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
else()
  file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(regrad_command PROPERTIES INSTALL_RPATH "${REGRAD_ORIGIN}/${to_library}")
  install(TARGETS regrad_command)
endif()
