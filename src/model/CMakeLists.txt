regrad_layer(model USES runtime onnx data comm)
