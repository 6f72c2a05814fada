"""PEFT's folders, in and out. tests/full compares with PEFT itself."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest

import regrad
from support import exported_block as block
from support.exported_block import FEED, SHAPES, STYLES, logits_with, randomize, saved
from support.graphs import assert_all_close, normal, parse, run_onnxruntime
from support.safetensors_file import safetensors

PREFIX = "base_model.model."
PLAIN = regrad.LoRA()


def session(model, lora=PLAIN, **options):
    return regrad.TrainingSession(model, regrad.MSE("y"), lora=lora, threads=1, **options)


def factors_of(*paths, rank=2):
    tensors = {}
    for i, path in enumerate(paths):
        outputs, inputs = SHAPES.get(path, (4, 4))
        tensors[f"{path}.lora_A.weight"] = normal(rank, inputs, seed=i, scale=0.2)
        tensors[f"{path}.lora_B.weight"] = normal(outputs, rank, seed=i, scale=0.2)
    return tensors


def change_of(tensors, path):
    return tensors[f"{path}.lora_B.weight"] @ tensors[f"{path}.lora_A.weight"]


def write_folder(folder, tensors, **settings):
    folder.mkdir()
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "use_dora": False, "loftq_config": {}}
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    keyed = {PREFIX + name: value for name, value in tensors.items()}
    (folder / "adapter_model.safetensors").write_bytes(safetensors(keyed))
    return folder


def read_folder(folder):
    data = (folder / "adapter_model.safetensors").read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    tensors = {}
    for key, entry in json.loads(data[8:start]).items():
        if key != "__metadata__":
            values = np.frombuffer(data[start:][slice(*entry["data_offsets"])], np.float32)
            tensors[key.removeprefix(PREFIX)] = values.reshape(entry["shape"])
    return json.loads((folder / "adapter_config.json").read_text()), tensors


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("targets", [None, ["q_proj", "v_proj"]])
def test_a_written_folder_holds_what_the_session_computes(style, targets, tmp_path):
    trainer = session(saved(style, tmp_path), regrad.LoRA(2, 6, targets))
    randomize(trainer)
    trainer.save_adapter(tmp_path / "adapter", format="peft")
    config, tensors = read_folder(tmp_path / "adapter")
    paths = [block.Q, block.V] if targets else list(SHAPES)
    assert (config["r"], config["lora_alpha"], config["target_modules"]) == (2, 6, paths)
    assert tensors.keys() == factors_of(*paths).keys()
    assert_all_close(trainer.run(FEED), logits_with({p: 3 * change_of(tensors, p) for p in paths}))


def test_adapters_on_the_halves_of_a_module_add_up_their_ranks(tmp_path):
    trainer = session(saved("genai", tmp_path, "phi3"), regrad.LoRA(2, 6, ["*gate*", "*up_proj*"]))
    randomize(trainer)
    trainer.save_adapter(f"{tmp_path}/adapter/")
    config, tensors = read_folder(tmp_path / "adapter")
    path = block.BLOCK + "mlp.gate_up_proj"
    assert (config["rank_pattern"], config["alpha_pattern"]) == ({f"^{path}": 4}, {f"^{path}": 12})
    gate, up = np.split(3 * change_of(tensors, path), 2)
    assert_all_close(trainer.run(FEED), logits_with({block.GATE: gate, block.UP: up}))


@pytest.mark.parametrize("style", STYLES)
def test_a_session_takes_its_settings_from_the_folder(style, tmp_path):
    tensors = factors_of(block.Q, block.DOWN) | factors_of(block.V, rank=4)
    patterns = {"rank_pattern": {r"0\..*v_proj": 4}, "alpha_pattern": {"q_proj": 1, ".*": 8}}
    folder = write_folder(tmp_path / "adapter", tensors, use_rslora=True, **patterns)
    trainer = session(saved(style, tmp_path))
    trainer.load_adapter(folder)
    scales = {block.Q: 1 / 2**0.5, block.V: 8 / 2, block.DOWN: 8 / 2**0.5}
    want = logits_with({path: scale * change_of(tensors, path) for path, scale in scales.items()})
    assert_all_close(trainer.run(FEED), want)
    assert len(trainer.weights()) == 6

    # It trains on, and travels in either form.
    trainer.step(FEED | {"target": normal(2, 3, 40)})
    assert np.abs(trainer.run(FEED)["y"] - want["y"]).max() > 1e-3
    for path in (folder, tmp_path / "own.safetensors"):
        trainer.save_adapter(path)
        other = session(tmp_path / "model.onnx")
        other.load_adapter(path)
        assert_all_close(other.run(FEED), trainer.run(FEED))


def test_settings_that_the_folder_overrules_are_reported(tmp_path):
    folder = write_folder(tmp_path / "adapter", factors_of(block.Q))
    model = saved("torchscript", tmp_path)
    session(model, regrad.LoRA(2, 6, "q_proj")).load_adapter(folder)
    with pytest.warns(regrad.Warning, match="the folder's settings.*rank 2 and alpha 6"):
        session(model, regrad.LoRA(2, 4, "q_proj")).load_adapter(folder)
    with pytest.raises(regrad.Error, match="the session has no adapters"):
        session(model, None).load_adapter(folder)


def test_tensors_of_bfloat16_are_widened(tmp_path):
    tensors = {k: v.astype(ml_dtypes.bfloat16) for k, v in factors_of(block.Q).items()}
    folder = write_folder(tmp_path / "adapter", {k: v.view(np.uint16) for k, v in tensors.items()})
    file = folder / "adapter_model.safetensors"
    file.write_bytes(file.read_bytes().replace(b': "U16"', b':"BF16"'))
    trainer = session(saved("dynamo", tmp_path))
    trainer.load_adapter(folder)
    change = change_of({name: np.float32(value) for name, value in tensors.items()}, block.Q)
    assert_all_close(trainer.run(FEED), logits_with({block.Q: 3 * change}))


def test_whole_modules_travel_beside_the_adapters(tmp_path):
    head, norm = normal(40, 32, seed=9, scale=0.2), normal(32)
    tensors = factors_of(block.Q) | {"lm_head.weight": head, "model.norm.weight": norm}
    trainer = session(saved("torchscript", tmp_path))
    trainer.load_adapter(write_folder(tmp_path / "in", tensors))
    changes = {
        block.Q: 3 * change_of(tensors, block.Q),
        block.HEAD: head - block.WEIGHTS["lm_head"],
    }
    assert_all_close(trainer.run(FEED), logits_with(changes, norm))
    trainer.save_adapter(tmp_path / "out", "peft")
    config, written = read_folder(tmp_path / "out")
    assert sorted(config["modules_to_save"]) == ["lm_head", "model.norm"]
    assert_all_close(written, tensors, 0)


def test_other_trained_weights_outlast_the_loading(tmp_path):
    tensors, norm = factors_of(block.Q), normal(32)
    trainer = session(saved("torchscript", tmp_path), train=["model.norm.weight"])
    trainer.set_weights({"model.norm.weight": norm})
    trainer.load_adapter(write_folder(tmp_path / "in", tensors))
    assert_all_close(
        trainer.run(FEED), logits_with({block.Q: 3 * change_of(tensors, block.Q)}, norm)
    )


def test_a_part_that_the_export_lacks_is_reported(tmp_path):
    folder = write_folder(tmp_path / "adapter", factors_of(block.Q, "pooler.dense"))
    with pytest.warns(regrad.Warning, match="adapters of 'pooler.dense' are left out"):
        session(saved("torchscript", tmp_path)).load_adapter(folder)


@pytest.mark.parametrize(
    ("tensors", "settings", "message"),
    [
        ({}, {"use_dora": True}, "it sets use_dora, which is not supported"),
        ({}, {"layer_replication": [[0, 1]]}, "it sets layer_replication"),
        ({}, {"init_lora_weights": "pissa"}, "may change the model's own weights"),
        ({}, {"peft_type": "IA3"}, "only LORA is supported"),
        ({}, {"r": "two"}, "adapter_config.json is damaged"),
        ({}, {"r": 3}, r"has the shape \[2, 32\], and the model needs \[3, 32\]"),
        ({}, {"rank_pattern": {"(": 2}}, "no regular expression"),
        (
            factors_of("model.layers.1.mlp.up_proj"),
            {},
            "has no module 'model.layers.1.mlp.up_proj'",
        ),
        ({f"{block.K}.lora_A.weight": normal(2, 32)}, {}, "it lacks .*k_proj.lora_B.weight"),
        ({"model.embed_tokens.lora_embedding_A": normal(2, 4)}, {}, "adapts an embedding"),
        ({"score.weight": normal(2, 32)}, {}, "'score.weight' is no floating parameter"),
    ],
)
def test_a_folder_that_cannot_be_honoured_changes_nothing(tensors, settings, message, tmp_path):
    folder = write_folder(tmp_path / "adapter", factors_of(block.Q) | tensors, **settings)
    trainer = session(saved("torchscript", tmp_path))
    before = randomize(trainer)
    with pytest.raises(regrad.Error, match=message):
        trainer.load_adapter(folder)
    assert_all_close(trainer.weights(), before, 0)


def test_what_peft_would_not_compute_is_not_written(tmp_path):
    nameless = parse("g (float[N, 3] x) => (float[N, 2] y) { y = MatMul(x, w) }", w=normal(3, 2))
    model = saved("torchscript", tmp_path)
    for trainer, message in [
        (session(nameless), "adapter of 'w': the file does not tell which module"),
        (session(block.exported("genai")), "no genai_config.json or config.json"),
        (session(saved("genai", tmp_path / "glm", "chatglm")), "'chatglm' by GenAI's builder"),
        (session(model, train=["*q_proj*"]), "its module has an adapter too"),
    ]:
        with pytest.raises(regrad.Error, match=message):
            trainer.save_adapter(tmp_path / "adapter", format="peft")
        assert not (tmp_path / "adapter").exists()
    with pytest.raises(regrad.Error, match="must be 'regrad' or 'peft', not 'gguf'"):
        session(model).save_adapter(tmp_path / "adapter", format="gguf")


@pytest.mark.parametrize("adapter", ["adapter/", "adapter.safetensors"])
def test_the_command_writes_merges_and_goes_on_from_an_adapter(adapter, command, tmp_path):
    model = saved("genai", tmp_path / "source")
    np.savez(tmp_path / "data.npz", **FEED, target=normal(2, 3, 40))
    train = ["train", model, "--data", "data.npz", "--loss", "mse", "--lr", 0.01, "--json"]
    flags = ["--lora", 2, "--lora-target", "v_proj", "--adapter", adapter]
    command(*train, *flags, "--epochs", 5, "-o", "tuned.onnx")
    assert (tmp_path / adapter).is_dir() == adapter.endswith("/")
    tuned = run_onnxruntime(tmp_path / "tuned.onnx", FEED)
    assert np.abs(tuned["y"] - logits_with({})["y"]).max() > 0.01
    command("merge", model, "--adapter", adapter, "-o", "merged.onnx")
    assert_all_close(run_onnxruntime(tmp_path / "merged.onnx", FEED), tuned)
    result = command(*train, "--lora", "--from-adapter", adapter, "-o", "more.onnx")
    first_loss = np.mean((tuned["y"] - normal(2, 3, 40)) ** 2)
    assert json.loads(result.stdout)["loss"] == pytest.approx(first_loss, rel=1e-4)


def test_the_command_refuses_a_folder_before_it_trains(command, tmp_path):
    model = saved("genai", tmp_path, "chatglm")
    np.savez(tmp_path / "data.npz", **FEED, target=normal(2, 3, 40))
    flags = ["--data", "data.npz", "--loss", "mse", "--lora", "--adapter", "adapter/"]
    errors = command("train", model, *flags, "-o", "tuned.onnx", status=1).stderr
    assert "PEFT's folder cannot hold" in errors
    assert "training" not in errors.replace("out of training", "")


def test_a_tied_weight_does_not_travel(tmp_path):
    nodes = 'e = Gather("wte.weight", x) h = MatMul(e, "fc.weight") y = MatMul(h, copy)'
    table = normal(6, 4)
    tensors = {"wte.weight": table, "fc.weight": normal(4, 4), "copy": table.T}
    model = parse(f"g (int64[N] x) => (float[N, 6] y) {{ {nodes} }}", **tensors)
    with pytest.raises(regrad.Error, match="it is tied, and PEFT would train each use apart"):
        session(model, regrad.LoRA(targets="fc"), train=["wte.weight"]).save_adapter(tmp_path)
    session(model).load_adapter(
        write_folder(tmp_path / "a", factors_of("fc") | {"wte.weight": table})
    )
    changed = write_folder(tmp_path / "b", factors_of("fc") | {"wte.weight": table + 1})
    with pytest.raises(regrad.Error, match="is tied to another weight in the model"):
        session(model).load_adapter(changed)
