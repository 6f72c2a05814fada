"""Prints docs/ops.md, from the ops that the imported `regrad` package has registered.

Usage: list_ops.py > docs/ops.md
"""

import re
from collections import defaultdict

import regrad

LOWERING = re.compile(r"Turns (?:(\S+)\.)?(\w+) of opsets (.+) into primitives\.")
INTRODUCTION = """\
# Supported ops

Each op is listed with the versions of its domain that it is accepted in. A model with any other op
is refused, and the error lists them all. `scripts/list_ops.py` generates this page.

Most ops become primitives, and so run on the tuned kernels and have derivatives of any order. The
exceptions and limits are these:

| Ops | Limit |
|---|---|
| String ops, `ImageDecoder`, encoders and trees of `ai.onnx.ml` | They run on one thread of the host, and pass no gradient. |
| `NonZero`, `Compress`, `Unique`, `NonMaxSuppression` | The size of the result depends on the data, so the rest of the graph is planned once for each size. `Unique` gives its gradient to the first of equal elements. |
| `DFT`, `STFT`, `Det`, `CumProd`, `LogCumSumExp`, `Ctc` | The graph is built again for each length of the axis that they work along. |
| `Det` | Derivatives above the third are right only where the rank is short by 3 or less. |
| Linear models and SVMs of `ai.onnx.ml` | Gradients reach their input. Their coefficients are attributes, not weights, and do not train. |
"""  # noqa: E501


def page() -> str:
    domains: defaultdict[str, list[str]] = defaultdict(list)
    for pattern in regrad.patterns():
        if match := LOWERING.fullmatch(pattern.summary):
            domain, op, opsets = match.groups("ai.onnx")
            domains[domain].append(f"| {op} | {opsets} |\n")
    # Requests for derivatives are internal, and never reach a saved file.
    domains.pop("ai.regrad.derivatives", None)
    order = sorted(domains, key=lambda domain: (not domain.startswith("ai.onnx"), domain))
    return INTRODUCTION + "".join(
        f"\n## {domain}\n\n| Op | Opsets |\n|---|---|\n" + "".join(sorted(domains[domain]))
        for domain in order
    )


if __name__ == "__main__":
    print(page(), end="")
