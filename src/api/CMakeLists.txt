regrad_layer(api USES fit generate)
target_compile_definitions(regrad_api PRIVATE REGRAD_VERSION="${PROJECT_VERSION}")
