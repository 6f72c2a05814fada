regrad_layer(base)
target_link_libraries(regrad_base PUBLIC fmt::fmt Threads::Threads)
