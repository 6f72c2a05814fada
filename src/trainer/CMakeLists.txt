regrad_layer(trainer USES task)
