regrad_layer(fit USES trainer generate)
