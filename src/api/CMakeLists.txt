regrad_layer(api USES fit)
target_compile_definitions(regrad_api PRIVATE REGRAD_VERSION="${PROJECT_VERSION}")
