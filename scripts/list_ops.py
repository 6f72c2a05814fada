"""Prints docs/ops.md, from the ops that the imported `regrad` package has registered,
and those that the imported ONNX Runtime has CPU kernels for.

Usage: list_ops.py > docs/ops.md
"""

import re
from collections import defaultdict

import onnxruntime
from onnxruntime.capi._pybind_state import get_all_opkernel_def

import regrad

LOWERING = re.compile(r"Turns (?:(\S+)\.)?(\w+) of opsets (.+) into primitives\.")
INTRODUCTION = """\
# Supported ops

To find out whether Regrad can run a model, ask for the ops that it lacks:

```python
print(regrad.load("model.onnx").unsupported_ops())  # [] if all are supported
```

A session refuses a model with such ops, and its error lists them all. The tables below give each
supported op with its opset versions. `scripts/list_ops.py` generates this page.

## Ops with limits

Most ops run on the tuned kernels, and have derivatives of any order. These are the exceptions:

| Ops | Limit |
|---|---|
| String ops, `ImageDecoder`, `MurmurHash3`, encoders and trees of `ai.onnx.ml` | They run on one thread of the host, and pass no gradient. |
| `NonZero`, `Compress`, `Unique`, `NonMaxSuppression` | The size of the result depends on the data, so the rest of the graph is compiled once for each size. `Unique` gives its gradient to the first of equal elements. |
| `DFT`, `STFT`, `Det`, `Inverse`, `CumProd`, `LogCumSumExp`, `Ctc` | The graph is rebuilt for each length of the axis that they work along. |
| `Det` | Derivatives above the third are correct only if the matrix's rank is at most 3 below full. |
| `Inverse` | Derivatives are correct up to the seventh. |
| `SparseAttention` | It costs as much as dense attention. |
| Linear models and SVMs of `ai.onnx.ml` | Gradients reach their input. [Linear models train](finetuning.md#scikit-learns-linear-models); the coefficients of SVMs do not. |

[Quantization](quantization.md#unsupported-forms) lists the forms of supported ops that are refused.

## Attention masks and left padding

Some graphs reduce `attention_mask` to a length for each sample, as those of ONNX Runtime GenAI do
for `GroupQueryAttention`. A length can only describe right padding, so Regrad refuses a mask
with padding before a token. This applies when an attention op, a recurrent op or `ReverseSequence`
takes lengths that the graph summed from a mask.

In batched decoding with a KV cache, the mask may keep the prompt's right padding between
the prompt and the new tokens.

## Mixture of experts

`MoE`, `QMoE` and `GroupedMatMul` read only the experts that tokens choose, and nothing is recompiled
when the routing changes. Float experts and the router can be trained. On a GPU, in float64 and in a saved gradient, the chosen
matrices are copied, and the products take up to twice the arithmetic.

## Compatibility with ONNX Runtime

These forms violate or extend the ONNX specification. Regrad reads them as ONNX Runtime does.

| Form | Meaning |
|---|---|
| Initializers or `Constant`s with the same name | The last one is used. A trained model is saved without the others. |
| A domain that is used but not imported | Its newest version |
| `Concat` with a part that is empty along the axis | That part may have any shape, if it is an input or its shape is static. If its length is dynamic, its static axes must match the other parts. |
| A `Loop` with neither a trip count nor a condition | The body's condition ends it. |
| A `Loop` body that declares its counter or condition as `[1]` | They have that shape. |
| An axis listed twice in a reduction or `Squeeze` | It counts once. |
| `MultiHeadAttention` that is causal, with more keys than queries | Query i sees the past and i + 1 keys, and the last query sees all. |
| `QMoE` without `router_weights` | The chosen experts' shares add up to 1, whatever `normalize_routing_weights` says. |

For these forms, Regrad's result differs from that of ONNX Runtime's CPU kernels.

| Form | Regrad's result |
|---|---|
| Pools with `auto_pad`, and `ceil_mode` or dilations; `ConvTranspose` with `SAME` padding and a stride above its kernel; `NonZero` of a scalar | The shape that the specification gives |
| `Slice` with a negative step, and the greatest int32 or int64 as its end | Empty, as specified |
| A `Loop` with a trip count and no condition input | It runs all its iterations, as specified, whatever the body's condition says. |
| `OneHot` of a negative index before opset 11 | No class, as specified |
| A recurrent op, for a sample of length 0 | The last state is the initial one, and not zero. |
| `use_sparse_mixer` of `MoE` and `QMoE` | Phi-3.5's routing. Those kernels ignore the attribute. |
"""  # noqa: E501
MISSING = """
## Unsupported ops of ONNX Runtime

ONNX Runtime {version} has CPU kernels for these too. Regrad does not. The ops of
`com.microsoft.nchwc` store weights in a processor-specific layout that the file does not name. To
avoid them, save an optimised model at the level `ORT_ENABLE_EXTENDED`.

| Domain | Ops |
|---|---|
"""


def missing(supported: dict[str, dict[str, str]]) -> str:
    """An op is missing unless it is supported from the first opset that has a kernel."""
    domains: defaultdict[str, set[str]] = defaultdict(set)
    for kernel in get_all_opkernel_def():
        domain = kernel.domain or "ai.onnx"
        first = re.search(r"\d+", supported.get(domain, {}).get(kernel.op_name, ""))
        lacks = not first or int(first[0]) > kernel.version_range[0]
        if lacks and kernel.provider == "CPUExecutionProvider":
            domains[domain].add(kernel.op_name)
    rows = (f"| {domain} | {', '.join(sorted(ops))} |\n" for domain, ops in sorted(domains.items()))
    return MISSING.format(version=onnxruntime.__version__) + "".join(rows)


def page() -> str:
    domains: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for pattern in regrad.patterns():
        if match := LOWERING.fullmatch(pattern.summary):
            domain, op, opsets = match.groups("ai.onnx")
            domains[domain][op] = opsets
    # Requests for derivatives are internal, and never reach a saved file.
    domains.pop("ai.regrad.derivatives", None)
    order = sorted(domains, key=lambda domain: (not domain.startswith("ai.onnx"), domain))
    tables = "".join(
        f"\n## {domain}\n\n| Op | Opsets |\n|---|---|\n"
        + "".join(f"| {op} | {opsets} |\n" for op, opsets in sorted(domains[domain].items()))
        for domain in order
    )
    return INTRODUCTION + tables + missing(domains)


if __name__ == "__main__":
    print(page(), end="")
