"""keras_models.py FOLDER CASE... exports each model as it starts, and with its parameters moved."""

import sys
from pathlib import Path

import numpy as np

IMAGES, ROWS, STEPS, TOKENS = (16, 16, 3), (6,), (5, 4), (6,)


def chain(x, *layers):
    for layer in layers:
        x = layer(x)
    return x


def perceptron(k, x):
    scaler = k.Rescaling([0.3, 1.1, 0.7, 2.3, 0.9, 1.7], [0.1, -0.6, 0.2, 1.3, -0.8, 0.4])
    return chain(x, scaler, k.Dense(8, "relu"), k.Dense(8, "tanh"), k.Dense(8), k.PReLU())


def convnet(k, x):
    x = chain(x, k.Rescaling(1 / 255), k.Conv2D(8, 3, activation="relu"), k.MaxPool2D())
    return chain(x, k.Conv2D(8, 3, activation="relu"), k.Flatten())


def resnet(k, x):
    x = k.Conv2D(8, 3)(x)
    for _ in range(2):
        x = x + chain(x, k.Conv2D(8, 3, padding="same"), k.BatchNormalization(), k.ReLU())
    return k.GlobalAveragePooling2D()(x)


def separable(k, x):
    x = chain(x, k.SeparableConv2D(8, 3), k.GroupNormalization(2), k.DepthwiseConv2D(3))
    return chain(x, k.LayerNormalization(), k.Conv2DTranspose(8, 2, 2), k.GlobalMaxPooling2D())


def transformer(k, x):
    x = k.Embedding(50, 8)(x)
    for _ in range(2):
        x = k.LayerNormalization()(x + k.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
        x = k.LayerNormalization()(x + chain(x, k.Dense(16, "relu"), k.Dense(8)))
    return k.GlobalAveragePooling1D()(x)


def gelu(x):
    import keras

    return keras.activations.gelu(x, approximate=True)  # the exact one is exported as an invalid op


def gated(k, x):
    x = chain(x, k.Conv2D(8, 3, activation="hard_swish"), k.Conv2D(8, 1, activation=gelu))
    gate = chain(
        x, k.GlobalAveragePooling2D(keepdims=True), k.Conv2D(8, 1, activation="hard_sigmoid")
    )
    x = chain(x * gate, k.UpSampling2D(), k.Conv2D(8, 3, activation="mish"), k.RMSNormalization())
    return chain(x, k.GlobalAveragePooling2D(), k.UnitNormalization())


def siamese(k, x):
    tower = [k.Dense(8), k.LayerNormalization(), k.Dense(8, "tanh"), k.LayerNormalization()]
    return chain(x, *tower) - chain(x * x, *tower)


def recurrent(k, x):
    return chain(x, k.LSTM(8, return_sequences=True), k.LSTM(8, return_sequences=True), k.GRU(8))


MODELS = {
    "perceptron": (perceptron, ROWS, "float32"),
    "convnet": (convnet, IMAGES, "float32"),
    "resnet": (resnet, IMAGES, "float32"),
    "separable": (separable, IMAGES, "float32"),
    "transformer": (transformer, TOKENS, "int32"),
    "gated": (gated, IMAGES, "float32"),
    "siamese": (siamese, ROWS, "float32"),
    "recurrent": (recurrent, STEPS, "float32"),
}
CASES = [f"keras.{name}" for name in MODELS]


def export(name, folder):
    import keras

    keras.utils.set_random_seed(0)
    body, shape, dtype = MODELS[name]
    x = keras.Input(shape, dtype=dtype, name="x")
    model = keras.Model(x, keras.layers.Dense(3)(body(keras.layers, x)))
    feed = np.random.uniform(0, 5, (2, *shape)).astype(dtype)
    model(feed)
    folder.mkdir(parents=True, exist_ok=True)
    changes = {
        "fresh": lambda x: x,
        "even": lambda x: x + 0.01,  # biases and scales are still equal, but stay in the file
        "moved": lambda x: x + 0.02 * np.random.normal(size=x.shape),
    }
    for state, change in changes.items():
        for weight in model.trainable_weights:
            weight.assign(change(weight.numpy()))
        model.export(str(folder / f"{state}.onnx"), format="onnx")
    np.savez(folder / "feed.npz", x=feed)


if __name__ == "__main__":
    for case in sys.argv[2:]:
        export(case.removeprefix("keras."), Path(sys.argv[1], case))
