"""A mistyped subcommand or flag gets a suggestion."""

import pytest


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        ("trian model.onnx", "train"),
        ("pattern", "patterns"),
        ("--verison", "--version"),
        ("train model.onnx --data rows.npz -o tuned.onnx --epoch 3", "--epochs"),
        ("train model.onnx --batch_size=3", "--batch-size"),
        ("run model.onnx --ouput y.npy", "--output"),
        ("run model.onnx --quickly", None),
        ("fly", None),
    ],
)
def test_suggestion(command, call, meant):
    printed = command(*call.split(), status=2).stderr
    assert f"did you mean '{meant}'?" in printed if meant else "did you mean" not in printed
