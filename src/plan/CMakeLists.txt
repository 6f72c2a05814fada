regrad_layer(plan USES ops)
