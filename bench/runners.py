"""One system on one prepared workload, in a process of its own.

Reports its first results and its start-up time, then times a burst of steps
for every line on standard input. Only the PyTorch runners import PyTorch, so
each process's peak memory is that system's own.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from process import peak_mib

if TYPE_CHECKING:
    import regrad

Step = Callable[[], Any]
Spec = dict[str, Any]
BURST_SECONDS = 0.5


def torch_step(spec: Spec, folder: Path, compiled: bool, tuned: bool) -> Callable[[], Step]:
    import torch

    import catalog

    torch.set_num_threads(spec["threads"])
    w = catalog.build(spec["name"])
    # Releases of PyTorch draw other weights and data from one seed.
    w.x, w.target = (torch.from_numpy(np.load(folder / f"{name}.npy")) for name in ("x", "target"))
    w.model.load_state_dict(torch.load(folder / "state.pt"))
    model, x = w.model.train(spec["training"]), w.x
    if tuned and x.dim() == 4:
        model = model.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)

    def start() -> Step:
        forward = (lambda: w.torch_loss(model(x))) if spec["training"] else (lambda: model(x))
        if spec["precision"] == "bfloat16":
            forward = torch.autocast("cpu", torch.bfloat16)(forward)
        forward = torch.compile(forward) if compiled else forward
        optimizer = w.torch_optimizer()

        def train() -> float:
            optimizer.zero_grad()
            loss = forward()
            loss.backward()
            optimizer.step()
            return float(loss.item())

        return train if spec["training"] else torch.no_grad()(lambda: forward().numpy())

    return start


def onnxruntime_step(spec: Spec, folder: Path) -> Callable[[], Step]:
    import onnxruntime

    def start() -> Step:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = spec["threads"]
        session = onnxruntime.InferenceSession(str(folder / "model.onnx"), options)
        feed = {"x": np.load(folder / "x.npy")}
        return lambda: session.run(["y"], feed)[0]

    return start


def openvino_step(spec: Spec, folder: Path) -> Callable[[], Step]:
    import openvino

    def start() -> Step:
        config = {"INFERENCE_NUM_THREADS": spec["threads"], "INFERENCE_PRECISION_HINT": "f32"}
        model = openvino.Core().compile_model(str(folder / "model.onnx"), "CPU", config)
        request, feed = model.create_infer_request(), {"x": np.load(folder / "x.npy")}
        return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]

    return start


def regrad_trainer(spec: Spec, folder: Path, **options: Any) -> "regrad.TrainingSession":
    import regrad

    return regrad.TrainingSession(
        folder / "model.onnx",
        regrad.MSE("y") if spec["loss"] == "mse" else regrad.CrossEntropy("y"),
        regrad.SGD(spec["lr"], 0.9) if spec["optimizer"] == "sgd" else regrad.AdamW(spec["lr"]),
        **{"train": spec["weights"], "threads": spec["threads"], **options},
    )


def regrad_step(spec: Spec, folder: Path) -> Callable[[], Step]:
    import regrad

    def start() -> Step:
        feed = {"x": np.load(folder / "x.npy")}
        if not spec["training"]:
            session = regrad.InferenceSession(folder / "model.onnx", threads=spec["threads"])
            return lambda: session.run(feed)["y"]
        feed["target"] = np.load(folder / "target.npy")
        trainer = regrad_trainer(spec, folder, precision=spec["precision"])
        return lambda: float(trainer.step(feed)["loss"])

    return start


RUNNERS: dict[str, Callable[[Spec, Path], Callable[[], Step]]] = {
    "regrad": regrad_step,
    "torch": lambda s, f: torch_step(s, f, compiled=False, tuned=False),
    "torch-tuned": lambda s, f: torch_step(s, f, compiled=False, tuned=True),
    "torch.compile": lambda s, f: torch_step(s, f, compiled=True, tuned=True),
    "pypi-tuned": lambda s, f: torch_step(s, f, compiled=False, tuned=True),
    "pypi.compile": lambda s, f: torch_step(s, f, compiled=True, tuned=True),
    "onnxruntime": onnxruntime_step,
    "openvino": openvino_step,
}


def burst(step: Step) -> float:
    times: list[float] = []
    while sum(times) < BURST_SECONDS or len(times) < 2:
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def say(**figures: float) -> None:
    print("@" + json.dumps(figures), flush=True)


def main(system: str, folder: Path, precision: str) -> None:
    spec = json.loads((folder / "spec.json").read_text()) | {"precision": precision}
    start = RUNNERS[system](spec, folder)
    began = time.perf_counter()
    step = start()
    results = [np.array(step())]
    first = time.perf_counter() - began
    results += [np.array(step()) for _ in range(2)]
    np.save(folder / f"{system}.npy", results if spec["training"] else results[-1])
    say(first_s=first)
    for _ in sys.stdin:
        say(step_s=burst(step), peak_mib=peak_mib())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
