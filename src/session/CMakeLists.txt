regrad_layer(session USES autodiff patterns onnx train backends data comm)
target_compile_definitions(regrad_session PRIVATE REGRAD_VERSION="${PROJECT_VERSION}")
