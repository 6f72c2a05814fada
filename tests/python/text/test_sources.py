"""Folders and the Hugging Face Hub as sources, and folders as outputs."""

import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest

import regrad
from support import text_models as tiny
from support.text_models import reviews, write_lines


@pytest.fixture
def source(tmp_path):
    """The model in two precisions, of which the second has external data."""
    folder = tiny.encoder(tmp_path / "source")
    onnx.save(
        tiny.encoder_model("embedding"),
        folder / "onnx/model_q4.onnx",
        save_as_external_data=True,
        location="model_q4.onnx_data",
    )
    return folder


def test_a_folder_says_which_file_was_taken(source, command):
    message = r"'onnx/model\.onnx' is taken; for another of 'onnx/model_q4\.onnx', name it as in"
    with pytest.warns(regrad.Warning, match=message):
        assert regrad.load(source).outputs[0].name == "last_hidden_state"
    write_lines(source.parent / "rows.jsonl", reviews(4))
    for call in [["info", "source"], ["predict", "source", "rows.jsonl"]]:
        assert command(*call).stderr.count("is taken") == 1
    (source / "onnx/model.onnx").rename(source / "onnx/model_fp16.onnx")
    with pytest.raises(regrad.Error, match=r"has the models .*model_fp16.*model_q4.*name one"):
        regrad.load(source)
    (source / "onnx/model_fp16.onnx").unlink()
    assert regrad.load(source).outputs[0].name == "embedding"
    with pytest.raises(regrad.Error, match=r"has no \.onnx file"):
        regrad.load(source.parent)


def files_in(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def test_an_output_folder_has_no_model_with_the_old_weights(source, tmp_path):
    model = regrad.load(source / "onnx/model_q4.onnx")
    model.save(tmp_path / "file")
    assert (tmp_path / "file").is_file()
    for _ in range(2):
        model.save(f"{tmp_path}/new/out/")
    saved = files_in(tmp_path / "new/out")
    assert sorted(saved) == [
        "config.json",
        "onnx/model_q4.onnx",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    assert saved["tokenizer.json"] == (source / "tokenizer.json").read_bytes()


@pytest.mark.parametrize("foreign", ["model.onnx", "config.json", "chat_template.jinja"])
def test_the_folder_of_another_model_is_refused_before_training(source, tmp_path, command, foreign):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / foreign).write_text("{}")
    write_lines(tmp_path / "rows.jsonl", reviews(4))
    error = command("train", "source", "--data", "rows.jsonl", "-o", "out", status=1).stderr
    assert f"its '{foreign}' belongs to another model" in error
    assert "epoch" not in error
    assert files_in(tmp_path / "out") == {foreign: b"{}"}


def test_a_folder_is_tuned_in_place(tmp_path, command):
    tiny.encoder(tmp_path / "model")
    write_lines(tmp_path / "rows.jsonl", reviews(160))
    command("train", "model", "--data", "rows.jsonl", "-o", "model", "--log", "model/log.jsonl")
    assert regrad.predict(tmp_path / "model", ["good", "bad"])["label"].tolist() == ["happy", "sad"]


def test_a_twin_that_cannot_take_the_adapters_is_left_out(tmp_path, command):
    tiny.encoder_and_decoder(tmp_path / "source")
    command("quantize", "source", "-o", "small/")
    for file in ["encoder_model", "decoder_model", "decoder_with_past_model"]:
        assert (
            "com.microsoft.MatMulNBits" in regrad.load(tmp_path / f"small/{file}.onnx").op_counts()
        )
    shutil.copytree(tmp_path / "small", tmp_path / "tuned")
    write_lines(tmp_path / "rows.jsonl", [{"prompt": "red", "completion": "one cat"}] * 80)
    assert (
        "lacks 'decoder_with_past_model.onnx'"
        in command("train", "small", "--data", "rows.jsonl", "--lora", "-o", "tuned").stderr
    )
    assert not (tmp_path / "tuned/decoder_with_past_model.onnx").exists()
    assert command("generate", "tuned", "-p", "red").stdout == "one cat\n"


def test_weights_that_were_equal_go_each_to_its_own_place_in_a_twin(tmp_path, parse_model):
    def export(file, first, second, **weights):
        model = parse_model(
            f"g (float[N, 4] x) => (float[N, 4] y) "
            f"{{ h = MatMul(x, {first}) t = Tanh(h) y = MatMul(t, {second}) }}",
            **weights,
        )
        onnx.save(model, tmp_path / f"{file}.onnx")

    w, x = tiny.normal(4, 4), {"x": tiny.normal(3, 4)}
    export("decoder_model", "a", "b", a=w, b=w)
    export("decoder_with_past_model", "both", "both", both=w)
    trainer = regrad.TrainingSession(tmp_path, "y", regrad.SGD(lr=1))
    trainer.step(x)
    assert not np.allclose(*trainer.weights().values())
    trainer.save(tmp_path / "tuned")
    twin = tiny.run_onnxruntime(tmp_path / "tuned/decoder_with_past_model.onnx", x)
    np.testing.assert_allclose(twin["y"], trainer.run(x)["y"], atol=1e-6)


@pytest.fixture
def hub(source, tmp_path):
    """Serves `source` as owner/name. Gives the files that were fetched, and runs the command."""
    files, fetched = files_in(source) | {"model.safetensors": b"large"}, []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.removeprefix("/owner/name/resolve/main/")
            if self.path.startswith("/api/models/owner/name/tree/main"):
                body = json.dumps(
                    [
                        {"type": "file", "path": n, "size": len(b), "oid": "0"}
                        for n, b in files.items()
                    ]
                ).encode()
            elif (body := files.get(name)) and self.command == "GET":
                fetched.append(name)
            self.send_response(200 if body else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            return body or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        environment |= {"HF_HOME": str(tmp_path / "home"), "NO_PROXY": "127.0.0.1"}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}

        def run(*arguments, **more):
            return subprocess.run(
                arguments, cwd=tmp_path, env=environment | more, capture_output=True, text=True
            )

        yield fetched, run
        server.shutdown()


def test_only_what_a_model_needs_is_fetched_from_the_hub(hub, tmp_path, command_path):
    fetched, run = hub
    write_lines(tmp_path / "rows.jsonl", reviews(8))
    result = run(command_path, "train", "hf://owner/name", "--data", "rows.jsonl", "-o", "tuned")
    assert "name it as in 'hf://owner/name/onnx/model_q4.onnx'" in result.stderr
    assert (
        sorted(fetched)
        == sorted(files_in(tmp_path / "tuned"))
        == ["config.json", "onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"]
    )
    assert "id2label" not in next(tmp_path.glob("home/**/config.json")).read_text()

    program = "import regrad; print(*regrad.predict('hf://owner/name/onnx/model_q4.onnx', ['red']))"
    assert run(sys.executable, "-c", program).stdout == "embedding\n"
    assert sorted(fetched[4:]) == ["onnx/model_q4.onnx", "onnx/model_q4.onnx_data"]
    assert run(sys.executable, "-c", program, HF_HUB_OFFLINE="1").stdout == "embedding\n"

    for wrong, message in [
        ("owner/other", "404"),
        ("owner/name/x.onnx", "its models are"),
        ("owner", "must be hf://owner/name"),
    ]:
        result = run(command_path, "info", f"hf://{wrong}")
        assert result.returncode == 1
        assert message in result.stderr
        assert "Traceback" not in result.stderr
    assert run(command_path, "info", "owner/name").returncode == 1
    assert len(fetched) == 6
