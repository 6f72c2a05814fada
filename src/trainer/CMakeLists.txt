regrad_layer(trainer USES task LIBRARIES ${RE2_LIBRARY})
