regrad_layer(session USES autodiff patterns onnx train backends data)
target_compile_definitions(regrad_session PRIVATE REGRAD_VERSION="${PROJECT_VERSION}")

# What programs link. It shows the public headers alone.
add_library(regrad INTERFACE)
target_include_directories(regrad INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(regrad INTERFACE $<LINK_ONLY:regrad_session>)
add_library(regrad::regrad ALIAS regrad)
