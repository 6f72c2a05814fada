"""Times a Generator beside ONNX Runtime GenAI and llama.cpp.

    .venv/bin/python bench/decoding.py FOLDER [--gguf FILE] [--peers PYTHON] [--prompt N]

FOLDER is what GenAI's builder writes, and FILE the same model for llama.cpp. PYTHON has
onnxruntime-genai and llama-cpp-python. Each system runs in a process of its own, in turns.
"flash" is llama.cpp with flash attention.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from process import peak_mib

REPLY = 32
Stream = Callable[[list[int]], Iterator[int]]


def with_regrad(options: argparse.Namespace) -> Stream:
    import regrad

    generator = regrad.Generator(options.folder, options.threads)
    return lambda prompt: generator.stream(prompt, REPLY, temperature=0, stop=[])


def with_genai(options: argparse.Namespace) -> Stream:
    import onnxruntime_genai as genai

    config = genai.Config(options.folder)
    session = {"session_options": {"intra_op_num_threads": options.threads}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)
    search = genai.GeneratorParams(model)
    total = options.prompt + REPLY
    search.set_search_options(do_sample=False, min_length=total, max_length=total)

    def stream(prompt: list[int]) -> Iterator[int]:
        generator = genai.Generator(model, search)
        generator.append_tokens(prompt)
        while True:
            generator.generate_next_token()
            yield generator.get_next_tokens()[0]

    return stream


def with_llama_cpp(options: argparse.Namespace) -> Stream:
    import llama_cpp

    threads = {"n_threads": options.threads, "n_threads_batch": options.threads}
    total = options.prompt + REPLY
    flash = options.system == "flash"
    model = llama_cpp.Llama(options.gguf, n_ctx=total, flash_attn=flash, verbose=False, **threads)

    def stream(fresh: list[int]) -> Iterator[int]:
        model.reset()
        while True:
            model.eval(fresh)
            logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
            fresh = [int(np.ctypeslib.as_array(logits, (model.n_vocab(),)).argmax())]
            yield fresh[0]

    return stream


SYSTEMS = {
    "regrad": with_regrad,
    "genai": with_genai,
    "llama.cpp": with_llama_cpp,
    "flash": with_llama_cpp,
}


def measure(options: argparse.Namespace) -> list[float]:
    """The ms to the first token and between later ones, and the peak MiB, on a second prompt."""
    stream = SYSTEMS[options.system](options)
    for prompt in np.random.default_rng(0).integers(3, 30000, (2, options.prompt)).tolist():
        start = time.perf_counter()
        ends = [time.perf_counter() for _ in itertools.islice(stream(prompt), REPLY)]
    return [1e3 * (ends[0] - start), 1e3 * float(np.median(np.diff(ends))), peak_mib()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--gguf")
    parser.add_argument("--peers", help="without it, Regrad runs alone")
    parser.add_argument("--prompt", type=int, default=128, help="its tokens")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--system", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.system:
        print(json.dumps(measure(options)))
        return
    pythons = {"regrad": sys.executable, "genai": options.peers}
    pythons["llama.cpp"] = pythons["flash"] = options.gguf and options.peers
    rounds: dict[str, list[list[float]]] = {name: [] for name in pythons if pythons[name]}
    for _, name in itertools.product(range(options.rounds), rounds):
        command = [pythons[name], "-B", __file__, *sys.argv[1:], "--system", name]
        rounds[name].append(json.loads(subprocess.check_output(command).splitlines()[-1]))
    print(f"{'':10}{'prompt, ms':>12}{'a token, ms':>13}{'peak MiB':>10}")
    for name, figures in rounds.items():
        prompt, token, peak = np.median(figures, axis=0)
        print(f"{name:10}{prompt:12.1f}{token:13.2f}{peak:10.0f}")


if __name__ == "__main__":
    main()
