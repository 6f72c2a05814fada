if(NOT REGRAD_PYTHON)
  return()
endif()

if(NOT SKBUILD AND NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
regrad_find(Python WITH 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(regrad_python STABLE_ABI NB_DOMAIN regrad NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(regrad_python PRIVATE regrad_cli)
regrad_unity(regrad_python)
regrad_exports(regrad_python PyInit__native)
# From lib/python3.X/site-packages/regrad, from a folder of `pip install --target`, and in the wheel.
set_property(TARGET regrad_python PROPERTY INSTALL_RPATH $ORIGIN/../../../../libexec/regrad
             $ORIGIN/../libexec/regrad $ORIGIN/../regrad-${PROJECT_VERSION}.data/data/libexec/regrad)
install(TARGETS regrad_python LIBRARY DESTINATION regrad COMPONENT wheel EXCLUDE_FROM_ALL)

# <build>/python holds an importable package: the extension, among links to the Python sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/regrad)
set_target_properties(regrad_python PROPERTIES OUTPUT_NAME _native
                                               LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS regrad/*.py regrad/*.pyi regrad/py.typed)
foreach(module ${modules})
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()
