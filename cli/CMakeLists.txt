find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(regrad_command ${sources})
set_target_properties(regrad_command PROPERTIES OUTPUT_NAME regrad
                                                RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(regrad_command PRIVATE regrad_static CLI11::CLI11 fmt::fmt
                                             nlohmann_json::nlohmann_json)

if(SKBUILD)
  install(TARGETS regrad_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
else()
  install(TARGETS regrad_command)
endif()
