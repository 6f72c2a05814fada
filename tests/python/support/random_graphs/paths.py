"""The paths that only large tensors take, forced on small graphs in each floating type."""

import collections
import copy
import os
import re
import warnings
from unittest import mock

import numpy as np

import regrad

from .verdicts import LACKS_16_BITS, SIZED_BY_VALUES, TYPES, Unstable, gap

# What REGRAD_FORCE_PATHS takes: see src/base/forced_paths.hpp.
PATHS = [
    *("tables", "slabs", "bands", "remaking", "recomputation", "placement", "winograd", "overlaps"),
    *("packing", "blocks", "parts", "threads", "assembly", "prefetching"),
]
# Attention is fused at any size. Its mask becomes a rule where tables are large.
PATTERNS = {"attention": "RecogniseAttention", "mask rules": "MaskAsRule"}

WHOLE = regrad.Patterns(disable=["RunInSlabs"])
OVERFLOWS = re.compile("not finite|beyond the range of float16")

taken = collections.Counter()  # the sessions, by path and type


def forcing(paths):
    """Holds for the sessions that are made within it."""
    return mock.patch.dict(os.environ, REGRAD_FORCE_PATHS=",".join(paths))


class PathChecks:
    """Each check computes twice, and only once with the paths. A large graph needs no force."""

    def __init__(self, graph):
        self.graph = graph
        self.random = np.random.default_rng([graph.seed, 1])
        self.type = list(TYPES)[graph.seed // 3 % 4]
        # Rounding would change the shapes that the later nodes were made for.
        self.may_round = not any(node.op_type in SIZED_BY_VALUES for node in graph.nodes)
        if self.type.endswith("16") and not self.may_round:
            self.type = "float64"
        self.dtype = TYPES[self.type][0]
        # A budget rules out remaking, and slabs leave little to either, so not all go together.
        odds = {"slabs": 0.75, "bands": 0.4, "recomputation": 0.35, "threads": 0.25}
        self.paths = [path for path in PATHS if self.random.random() < odds.get(path, 0.6)]
        if graph.is_large:
            self.paths = []
        self.threads = 3 if "threads" in self.paths else 1

    def options(self, is_forced):
        if is_forced:
            return {"threads": self.threads}
        # In float64 the kernels are plain loops anyway, so the oracle can be another device.
        is_plain = self.type == "float64"
        return {"threads": 1, "device": "reference" if is_plain else "cpu", "patterns": WHOLE}

    def forced(self, compute):
        with warnings.catch_warnings(record=True) as said, forcing(self.paths):
            warnings.simplefilter("always")
            results, session = compute(self.graph, self.options(True))
        texts = [str(warning.message) for warning in said]
        paths = [text.split()[-1] for text in texts if text.startswith("REGRAD_FORCE_PATHS")]
        applied = session.report().patterns
        paths += [path for path, pattern in PATTERNS.items() if pattern in applied]
        has_integers = self.graph.computes_integers()
        for kind in [self.type] + ["integers"] * has_integers:
            taken.update((path, kind) for path in paths)
        return results

    def moved(self, distance):
        """The graph with its inputs and weights about as far off as rounding puts them."""
        g = copy.copy(self.graph)
        g.values = dict(g.values)
        for x in g.sources():
            noise = self.random.normal(0, distance, (2, *g.shape(x)))
            g.values[x] = np.asarray(g.values[x] * (1 + noise[0]) + noise[1], np.float32)
        return g

    def compare(self, compute, precision=None):
        """`compute` gives results and their session, from a graph and the session's options."""
        least = precision or self.type
        _, tolerance, rounding = TYPES[least]

        def plain(graph):
            return compute(graph, self.options(False))[0]

        try:
            expected = plain(self.graph)
        except regrad.Error as error:
            if "depends on none of the weights" in str(error):
                return
            if LACKS_16_BITS.search(str(error)) or (
                least == "float16" and OVERFLOWS.search(str(error))
            ):
                taken["refused", self.type] += 1
                return
            raise
        got = self.forced(compute)
        norm = 2 if self.graph.is_large else np.inf
        for name, want in expected.items():
            assert got[name].dtype == want.dtype, f"{name} is {got[name].dtype}"
            error = gap(got[name], want)
            if error <= tolerance or not np.isfinite(want.astype(np.float64)).all():
                continue
            enough = min(gap(got[name], want, norm) / 4, 1)
            if any(gap(plain(self.moved(rounding))[name], want, norm) > enough for _ in range(16)):
                raise Unstable
            raise AssertionError(f"{self.type}, {self.paths}: {name} is off by {error:.2g}")

    def forced_results(self):
        """Outputs and anchors, with the weights as constants."""

        def compute(g, options):
            session = regrad.InferenceSession(g.model(self.dtype), anchors=g.anchors, **options)
            return session.run(g.feed(self.dtype)), session

        self.compare(compute)

    def forced_derivatives(self):
        """All gradients, and a product with the Hessian."""
        sources = self.graph.sources()
        x = sources[self.graph.seed % len(sources)]
        tangent = {f"{x}.tangent": self.random.normal(size=self.graph.shape(x)).astype(self.dtype)}

        def compute(g, options):
            first = regrad.grad(g.model(self.dtype, total=True), "total", sources)
            session = regrad.InferenceSession(regrad.hvp(first, "total", [x]), **options)
            results = session.run(g.feed(self.dtype) | tangent)
            del results["total"]  # its terms cancel
            return results, session

        self.compare(compute)

    def forced_training(self):
        """A step on the total, or on a slope as a physics-informed network has it."""
        seed, weights = self.graph.seed, self.graph.weights
        if not weights:
            return
        x = self.graph.sources()[0]
        precision = None
        if self.type == "float32" and self.may_round:
            precision = [None, None, "float16", "bfloat16"][seed // 12 % 4]

        def compute(g, options):
            model, loss = g.model(self.dtype, total=True), "total"
            if seed % 2 and g.values[x].size:
                b = regrad.Builder(model)
                (slope,) = b.grad(b["total"], [b[x]])
                b.output(loss := "penalty", b.op.ReduceMean(slope * slope, keepdims=0) + b["total"])
                model = b.build()
            trainer = regrad.TrainingSession(
                model, loss, regrad.SGD(lr=1, momentum=0.5), train=weights,
                precision=precision or "float32", **options,
            )  # fmt: skip
            trainer.step(g.feed(self.dtype))
            return trainer.weights(), trainer

        self.compare(compute, precision)


PATH_CHECKS = [PathChecks.forced_results, PathChecks.forced_derivatives, PathChecks.forced_training]
