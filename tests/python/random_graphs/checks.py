"""What must hold of every graph, and the search for a smaller graph of which it does not."""

import copy
import warnings
from functools import cached_property

import numpy as np

import regrad
from op_case import onnx_runtime, onnx_runtime_session

TOLERANCE = 1e-4
LEVELS = {level: regrad.Patterns(level) for level in ("minimal", "default", "all")}


class Unstable(Exception):
    """Results differ, but by no more than rounding the inputs moves them: at a kink, say."""


def run(model, feed, device="cpu", level="default", threads=1, anchors=()):
    return regrad.InferenceSession(model, threads, device, anchors, LEVELS[level]).run(feed)


def in_onnx_runtime(model, feed):
    try:
        return onnx_runtime(model, feed)
    except Exception:  # its errors have no base of their own
        return None


def gap(got, want):
    """Relative to the largest element, or to 1."""
    if got.shape != want.shape or (want.dtype.kind != "f" and not np.array_equal(got, want)):
        return np.inf
    if want.dtype.kind != "f":
        return 0
    distance = np.abs(got - want).max(initial=0) / np.abs(want).max(initial=1)
    return np.inf if np.isnan(distance) else distance


class Checks:
    def __init__(self, graph):
        self.graph = graph
        self.sources = graph.sources()
        self.gradients = [f"{name}.grad" for name in self.sources]
        self.random = np.random.default_rng(graph.seed)
        self.level = list(LEVELS)[graph.seed % 3]

    @cached_property
    def model(self):
        return regrad.load(self.graph.model(total=True))

    @cached_property
    def derived(self):
        return regrad.grad(self.model, "total", self.sources)

    @cached_property
    def point(self):
        return self.graph.feed(np.float64, self.graph.weights)

    @cached_property
    def exact_model(self):
        return regrad.load(self.graph.model(np.float64, self.graph.weights, total=True))

    @cached_property
    def exact_at(self):
        """Runs the model and its gradients in float64, on plain loops and with no rewriting."""
        derived = regrad.grad(self.exact_model, "total", self.sources)
        anchors = self.graph.anchors
        return regrad.InferenceSession(derived, 1, "reference", anchors, LEVELS["minimal"]).run

    @cached_property
    def exact(self):
        return self.exact_at(self.point)

    @cached_property
    def direction(self):
        return {name: self.random.normal(size=self.point[name].shape) for name in self.sources}

    def moved(self, distance, direction):
        return self.point | {
            x: np.asarray(self.point[x] + distance * direction[x]) for x in direction
        }

    def compare(self, got, want, names, what):
        for name in names:
            error = gap(got[name], want[name])
            if error <= TOLERANCE:
                continue
            for distance in (1e-6, -1e-6) * 4:
                noise = {x: self.random.normal(size=self.point[x].shape) for x in self.sources}
                if gap(self.exact_at(self.moved(distance, noise))[name], self.exact[name]) > min(
                    error / 4, 1
                ):
                    raise Unstable
            raise AssertionError(f"{what}: {name} is off by {error:.2g}")

    def results(self):
        """Outputs and anchors, with the weights as constants, are those of ONNX Runtime."""
        g = self.graph
        model = regrad.load(g.model())
        for device, level in [("reference", self.level), *(("cpu", level) for level in LEVELS)]:
            got = run(model, g.feed(), device, level, anchors=g.anchors)
            assert all(got[name].dtype == g.values[name].dtype for name in got)
            self.compare(got, g.values, got, f"{device}, {level}")

    def differences(self):
        """In float64, results are those of ONNX Runtime, and gradients match differences."""
        self.compare(self.exact, self.graph.values, self.graph.outputs, "float64")
        assert all(np.isfinite(self.exact[name]).all() for name in self.gradients), "not finite"
        slopes = [(self.exact[f"{x}.grad"] * self.direction[x]).sum() for x in self.sources]
        scale = max(1, np.abs(slopes).sum())
        for step in (1e-6, 1e-8, 1e-4):  # ops with float32 inside need the long one
            ahead, behind = (
                self.exact_at(self.moved(distance, self.direction))["total"] - self.exact["total"]
                for distance in (step, -step)
            )
            if abs((ahead - behind) / (2 * step) - sum(slopes)) <= 1e-5 * scale:
                return
        if abs(ahead + behind) / step > abs((ahead - behind) / (2 * step) - sum(slopes)) / 4:
            raise Unstable
        raise AssertionError(f"the slope is {sum(slopes)}, not {(ahead - behind) / (2 * step)}")

    def gradients_in_float32(self):
        """They match float64 on both devices, with the same bits for any number of threads."""
        feed = self.graph.feed()
        for device, level in [("reference", self.level), *(("cpu", level) for level in LEVELS)]:
            got = run(self.derived, feed, device, level)
            self.compare(got, self.exact, self.gradients, f"{device}, {level}")
        threads = [2, 3, 7][self.graph.seed // 3 % 3]
        if self.graph.seed % 4 == 0:
            for name, value in run(self.derived, feed, "cpu", "all", threads).items():
                assert value.tobytes() == got[name].tobytes(), f"{name} with {threads} threads"

    def saved_gradient(self):
        """ONNX Runtime computes the same gradients from the saved file."""
        self.compare_saved(self.derived, self.graph.feed(), self.graph.model(total=True))

    def compare_saved(self, derived, feed, source):
        saved = derived.to_bytes()
        try:
            results = onnx_runtime_session(saved).run(self.gradients, feed)
        except Exception:
            if in_onnx_runtime(source, self.graph.feed()) is None:
                return  # it cannot run the model itself: a Scan whose shapes it does not infer, say
            raise
        got = dict(zip(self.gradients, results, strict=True))
        self.compare(got, self.exact, self.gradients, "saved")

    def second_order(self):
        """Forward mode over the gradient matches differences of gradients."""
        x = self.sources[self.graph.seed % len(self.sources)]
        direction = {x: self.direction[x]}
        tangent = {f"{x}.tangent": self.direction[x].astype(np.float32)}
        got = run(regrad.hvp(self.model, "total", [x]), self.graph.feed() | tangent)[f"{x}.hvp"]
        errors = []
        for step in (1e-6, 1e-8, 1e-4):
            ahead, behind = (
                self.exact_at(self.moved(distance, direction))[f"{x}.grad"]
                - self.exact[f"{x}.grad"]
                for distance in (step, -step)
            )
            errors.append(gap(got, (ahead - behind) / (2 * step)))
            if errors[-1] <= 10 * TOLERANCE:
                return
        if gap(ahead / step, -behind / step) > errors[-1] / 4:
            raise Unstable
        self.gradients_in_float32()  # which tells whether float32 is on the other side of a kink
        raise AssertionError(f"the Hessian's product for {x} is off by {min(errors):.2g}")

    def training(self):
        """A step of SGD, which works in place, subtracts those gradients."""
        g = self.graph
        weights = [w for w in g.weights if self.exact[f"{w}.grad"].any()]
        if not weights or any(node.op_type == "Dropout" for node in g.nodes):  # on in training
            return
        anchor = next((x for x in self.sources if x in g.inputs), None)
        trainer = regrad.TrainingSession(
            self.model, "total", regrad.SGD(lr=1, momentum=g.seed % 2 / 2), train=weights, threads=1,
            anchors=[regrad.Grad(anchor)] if anchor else [], patterns=LEVELS[self.level],
        )  # fmt: skip
        results = trainer.step(g.feed())
        got = {f"{w}.grad": g.values[w] - value for w, value in trainer.weights().items()}
        if anchor:
            got[f"{anchor}.grad"] = results[regrad.Grad(anchor)]
        self.compare(got, self.exact, got, "a step")

    def other_sizes(self):
        """At another size of a dynamic axis, all is as in a model that is fixed at that size."""
        g = self.graph
        axes = [axis for shape in g.inputs.values() for axis in shape if isinstance(axis, str)]
        if not axes:
            return
        axis, size = axes[g.seed % len(axes)], [1, 1, 2, 6][g.seed % 4]
        other = copy.copy(g)
        other.values, other.inputs = dict(g.values), {}
        for x, declared in g.inputs.items():
            shape = [size if a == axis else n for a, n in zip(declared, g.shape(x), strict=True)]
            other.values[x], other.inputs[x] = g.values[x], shape
            if axis in declared:
                other.values[x] = np.asarray(self.random.normal(size=shape), np.float32)
        model, feed = g.model(), other.feed()
        results = in_onnx_runtime(model, feed)
        if results is None or not all(np.isfinite(y).all() and y.size for y in results):
            return  # most nodes fit one size alone
        want = dict(zip(g.outputs, results, strict=True))
        other.values.update(want)
        fixed = Checks(other)
        try:
            run(other.model(), feed)
        except regrad.Error:  # ONNX Runtime lets some invalid shapes pass
            return
        seeds = {f"{y}.grad": other.weighing(y) for y in g.outputs if g.is_real(y)}
        derived = regrad.vjp(model, list(filter(g.is_real, g.outputs)), self.sources)
        got = run(derived, feed | seeds)
        fixed.compare(got, want, want, f"{axis} = {size}")
        fixed.compare(got, fixed.exact, self.gradients, f"{axis} = {size}")
        # A saved loop's state cannot grow by broadcasting, and ONNX infers none in Einsum.
        if all(node.op_type not in ("Loop", "Scan", "Einsum") for node in g.nodes):
            fixed.compare_saved(derived, feed | seeds, model)

    def large(self):
        """Plain loops would take too long, so the kernels with no rewriting are the oracle."""
        g = self.graph
        self.compare(
            run(g.model(), g.feed(), anchors=g.anchors), g.values, g.outputs + g.anchors, "cpu"
        )
        want = run(self.derived, g.feed(), level="minimal")
        got = run(self.derived, g.feed())
        self.compare(got, want, self.gradients, "default against minimal")
        for name, value in run(self.derived, g.feed(), threads=3).items():
            assert value.tobytes() == got[name].tobytes(), f"{name} with 3 threads"


CHECKS = [
    Checks.results,
    Checks.differences,
    Checks.gradients_in_float32,
    Checks.saved_gradient,
    Checks.second_order,
    Checks.training,
    Checks.other_sizes,
]


def first_failure(graph, checks=None):
    """The first check that fails and its error, or None. Raises Unstable."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        state = Checks(graph)
        for check in checks or ([Checks.large] if graph.is_large else CHECKS):
            try:
                check(state)
            except Unstable:
                raise
            except Exception as error:  # of Regrad, of ONNX Runtime, or an assertion
                return check, error
    return None


def shrink(graph, fails):
    """Drops outputs, and turns results into inputs, for as long as `fails` holds."""
    while True:
        tensors = [name for node in graph.nodes for name in node.output]
        candidates = [graph.cut([name]) for name in tensors]
        candidates += [graph.cut([y for y in graph.outputs if y != name]) for name in graph.outputs]
        candidates += [graph.cut(graph.outputs, node) for node in graph.nodes]
        for small in sorted(candidates, key=lambda small: len(small.nodes)):
            is_smaller = len(small.nodes + small.outputs) < len(graph.nodes + graph.outputs)
            has_total = any(map(small.is_real, small.outputs)) and small.sources()
            if (
                is_smaller
                and has_total
                and not small.inputs.keys() & small.outputs
                and fails(small)
            ):
                graph = small
                break
        else:
            return graph


def finding(graph):
    """A description of what is wrong, with a small graph that shows it; or None."""
    failure = first_failure(graph)
    if failure is None:
        return None
    check, error = failure

    def fails(small):
        try:
            again = first_failure(small, [check])
        except Unstable:
            return False
        return again is not None and type(again[1]) is type(error)

    small = shrink(graph, fails)
    _, error = first_failure(small, [check])
    shapes = {name: value.shape for name, value in small.values.items() if name[0] != "k"}
    return f"seed {graph.seed}, {check.__name__}: {error}\n{small}\n{shapes}"
