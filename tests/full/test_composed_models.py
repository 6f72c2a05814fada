"""A published model as student and teacher."""

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import regrad


def test_minilm_is_distilled_and_comes_back_as_it_came(tmp_path):
    model = regrad.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    b = regrad.Builder()
    inputs = {info.name: b.input(*info) for info in model.inputs}
    student = b.call(model, inputs, "student")["last_hidden_state"]
    gap = student - 0.5 * b.call(model, inputs, "teacher", train=False)["last_hidden_state"]
    b.output("loss", b.op.ReduceMean(gap * gap, keepdims=0))
    trainer = regrad.TrainingSession(
        b.build(), "loss", regrad.Adam(1e-4), anchors=[student.name], threads=1
    )
    assert list(trainer.weights()) == [f"student/{info.name}" for info in model.weight_info()]

    ids = np.random.default_rng(0).integers(1000, 9000, (2, 9))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    first = trainer.step(feed)
    for name, part in {"student": "student", "whole": None}.items():
        trainer.save(tmp_path / name, part)
        onnx.checker.check_model(tmp_path / name, full_check=True)
    second = trainer.step(feed)
    assert second["loss"] < first["loss"] / 2
    for name, result in {"student": student.name, "whole": "loss"}.items():
        (got,) = onnxruntime.InferenceSession(tmp_path / name).run(None, feed)
        np.testing.assert_allclose(got, second[result], atol=1e-5)
    saved = regrad.load(tmp_path / "student")
    assert saved.opsets() == model.opsets()
    assert (saved.inputs, saved.outputs) == (model.inputs, model.outputs)
    assert regrad.load(tmp_path / "whole").part("student").to_bytes() == saved.to_bytes()
    assert trainer.model("teacher").to_bytes() == model.to_bytes()
