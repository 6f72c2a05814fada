regrad_layer(task USES model train)
