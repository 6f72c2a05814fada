"""What must hold of every graph."""

import copy
import re
from functools import cached_property

import numpy as np

import regrad
from support.op_case import onnx_reference, onnx_runtime, onnx_runtime_session

from .hints import misdeclare
from .verdicts import LACKS_16_BITS, SIZED_BY_VALUES, TYPES, Unstable, gap

TOLERANCE = 1e-4
LEVELS = {level: regrad.Patterns(level) for level in ("minimal", "default", "all")}

# Samples cannot differ in their path, their sizes or their scales; and statistics mix them.
UNBATCHED = {"If", "NonZero", "Unique", "MatMulNBits", "training_mode"}
# How a node says that its operands' sizes do not go together.
MISFIT = re.compile(
    r"^\w+ node with output '\w+': .*("
    r"(do|does) not (broadcast|fit|divide|add up)"
    r"|cannot (resize|squeeze|multiply|reshape|join|broadcast)"
    r"|must have the shape|has shape .* is expected|expected an input of|is out of range"
    r"|more than one value for each channel|are outside axis|a size is divided by zero"
    r"|are no multiple of|has a negative size|the pads remove more)"
)


def run(model, feed, device="cpu", level="default", threads=1, anchors=()):
    return regrad.InferenceSession(model, threads, device, anchors, LEVELS[level]).run(feed)


def in_onnx_runtime(model, feed):
    try:
        return onnx_runtime(model, feed)
    except Exception:  # its errors have no base of their own
        return None


def words_in(nodes):
    """The ops and the names of their attributes, at any depth."""
    for node in nodes:
        yield node.op_type
        for attribute in node.attribute:
            yield from (attribute.name, *words_in(attribute.g.node))


class Checks:
    norm = np.inf  # in which an error is set against the effect of rounding

    def __init__(self, graph):
        self.graph = graph
        self.sources = graph.sources()
        self.gradients = [f"{name}.grad" for name in self.sources]
        self.random = np.random.default_rng(graph.seed)
        self.level = list(LEVELS)[graph.seed % 3]

    @cached_property
    def settings(self):
        return [("reference", self.level), *(("cpu", level) for level in LEVELS)]

    @cached_property
    def model(self):
        return regrad.load(self.graph.model(total=True))

    @cached_property
    def derived(self):
        return regrad.grad(self.model, "total", self.sources)

    @cached_property
    def point(self):
        return self.graph.feed(np.float64, self.graph.weights)

    def plain(self, dtype, device, level="minimal"):
        """Runs the model and its gradients at a point, by default with no rewriting."""
        g = self.graph
        derived = regrad.grad(g.model(dtype, g.weights, total=True), "total", self.sources)
        session = regrad.InferenceSession(derived, 1, device, g.anchors, LEVELS[level])
        return lambda point: session.run(
            {x: v.astype(dtype) if g.is_real(x) else v for x, v in point.items()}
        )

    def saved_at(self, point):
        """Runs the saved gradients in ONNX Runtime."""
        g = self.graph
        saved = regrad.grad(g.model(fed=g.weights, total=True), "total", self.sources).to_bytes()
        feed = {x: v.astype(np.float32) if g.is_real(x) else v for x, v in point.items()}
        results = onnx_runtime_session(saved).run(self.gradients, feed)
        return dict(zip(self.gradients, results, strict=True))

    @cached_property
    def exact_at(self):
        return self.plain(np.float64, "reference")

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

    def scatter(self, at, name, rounding=1e-6):
        """How far a result moves when the inputs move by about their rounding."""
        middle, gaps = at(self.point)[name], []
        for distance in (rounding, -rounding) * 4:
            noise = {x: self.random.normal(size=self.point[x].shape) for x in self.sources}
            gaps.append(gap(at(self.moved(distance, noise))[name], middle, self.norm))
        return max(gaps)

    def compare(self, got, want, names, what, peer=None):
        """`peer` gives `got` at a point, where ONNX Runtime has computed it."""
        for name in names:
            error = gap(got[name], want[name])
            if error <= TOLERANCE:
                continue
            enough = np.nan_to_num(gap(got[name], want[name], self.norm) / 4, posinf=1)
            if self.scatter(self.exact_at, name) > enough:
                raise Unstable
            # Terms that cancel inside a node show only in float32. That excuses no large error.
            is_slight = error < 10 * TOLERANCE and not self.graph.is_large
            for level in ("minimal", "default") if is_slight else ():
                if self.scatter(self.plain(np.float32, "reference", level), name) > enough:
                    raise Unstable
            # Nor is Regrad to blame where ONNX Runtime's own result scatters as much.
            if peer and self.scatter(peer, name) > enough:
                raise Unstable
            raise AssertionError(f"{what}: {name} is off by {error:.2g}")

    def compare_results(self, got, names, what):
        """With ONNX Runtime's or, where its rounding is the greater, with ONNX's in float64."""
        g = self.graph
        for name in names:
            try:
                self.compare(got, g.values, [name], what)
            except AssertionError as difference:
                part = g.cut([name])
                try:
                    (specified,) = onnx_reference(part.model(np.float64), part.feed(np.float64))
                except Exception:  # it lacks some ops, and its errors have no base of their own
                    raise difference from None
                if gap(got[name], specified) > TOLERANCE:
                    raise

    def results(self):
        """Outputs and anchors, with the weights as constants, are those of ONNX Runtime."""
        g = self.graph
        model = regrad.load(g.model())
        for device, level in self.settings:
            got = run(model, g.feed(), device, level, anchors=g.anchors)
            assert all(got[name].dtype == g.values[name].dtype for name in got)
            self.compare_results(got, got, f"{device}, {level}")

    def differences(self):
        """In float64, results are those of ONNX Runtime, and gradients match differences."""
        self.compare_results(self.exact, self.graph.outputs, "float64")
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
        for device, level in self.settings:
            got = run(self.derived, feed, device, level)
            self.compare(got, self.exact, self.gradients, f"{device}, {level}")
        threads = [2, 3, 7][self.graph.seed // 3 % 3]
        if self.graph.seed % 4 == 0 or self.graph.is_large:
            for name, value in run(self.derived, feed, device, level, threads).items():
                assert value.tobytes() == got[name].tobytes(), f"{name} with {threads} threads"

    def in_16_bits(self):
        """The kernels give the results and gradients of plain loops, where those are finite."""
        if any(node.op_type in SIZED_BY_VALUES for node in self.graph.nodes):
            return  # rounding changes the shapes that the later nodes were made for
        dtype, tolerance, rounding = TYPES[["float16", "bfloat16"][self.graph.seed % 2]]
        try:
            plain = self.plain(dtype, "reference", self.level)
            expected = plain(self.point)
        except regrad.Error as error:
            if LACKS_16_BITS.search(str(error)):
                return
            raise
        got = self.plain(dtype, "cpu", self.level)(self.point)
        for name, want in expected.items():
            error = gap(got[name], want)
            if error > tolerance and np.isfinite(want.astype(np.float64)).all():
                if self.scatter(plain, name, rounding) > min(error / 4, 1):
                    raise Unstable
                raise AssertionError(f"{self.level}: {name} is off by {error:.2g}")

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
        self.compare(got, self.exact, self.gradients, "saved", self.saved_at)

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
            self.model, "total", regrad.SGD(lr=1, momentum=g.seed % 2 / 2), train=weights,
            threads=1, anchors=[regrad.Grad(anchor)] if anchor else [],
            patterns=LEVELS[self.level],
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
        # Most nodes fit one size alone. ONNX Runtime may crash on another, or on an emptied tensor.
        filled = [y for node in g.nodes for y in node.output if g.values[y].size]
        try:
            tensors = run(other.model(), feed, anchors=filled)
        except regrad.Error as error:
            if not MISFIT.search(str(error)):
                raise
            # The refusal must be the node's own, and owe nothing to a pattern, plan or kernel.
            try:
                run(other.model(), feed, "reference", "minimal", anchors=filled)
            except regrad.Error as again:
                if MISFIT.search(str(again)):
                    return
            raise
        if not all(tensors[y].size for y in filled):
            return
        results = in_onnx_runtime(model, feed)
        if results is None or not all(np.isfinite(y).all() and y.size for y in results):
            return
        want = dict(zip(g.outputs, results, strict=True))
        other.values.update(want)
        fixed = Checks(other)
        seeds = {f"{y}.grad": other.weighing(y) for y in g.outputs if g.is_real(y)}
        derived = regrad.vjp(model, list(filter(g.is_real, g.outputs)), self.sources)
        got = run(derived, feed | seeds)
        fixed.compare_results(got, want, f"{axis} = {size}")
        fixed.compare(got, fixed.exact, self.gradients, f"{axis} = {size}")
        # A saved loop's state cannot grow by broadcasting, and ONNX infers none in Einsum.
        if all(node.op_type not in ("Loop", "Scan", "Einsum") for node in g.nodes):
            fixed.compare_saved(derived, feed | seeds, model)

    def misleading_hints(self):
        """Products on either side, run and saved, and another opset, rest on no declared shape."""
        g = self.graph
        model = regrad.load(misdeclare(g.model(), g))
        outputs = list(filter(g.is_real, g.outputs))
        feed = g.feed() | {f"{y}.grad": g.weighing(y) for y in outputs}
        derived = regrad.vjp(model, outputs, self.sources)
        self.compare(run(derived, feed), self.exact, self.gradients, "vjp")
        source = g.model(total=True)
        if g.seed % 2 and g.opset < 23:
            derived = regrad.Builder(derived, opset=23).build()
            next(entry for entry in source.opset_import if not entry.domain).version = 23
        self.compare_saved(derived, feed, source)

        x = self.sources[g.seed % len(self.sources)]
        tangent = {f"{x}.tangent": self.direction[x].astype(np.float32)}
        got = run(regrad.jvp(model, outputs, [x]), g.feed() | tangent)
        assert all(got[f"{y}.tangent"].shape == g.shape(y) for y in outputs)

    def jacobian(self):
        """The rows of a Jacobian, which batching makes, add up to the gradient."""
        g = self.graph
        x = min(self.sources[-3:], key=lambda name: g.values[name].size)
        outputs = list(filter(g.is_real, g.outputs))
        if g.seed % 2 or sum(g.values[y].size for y in outputs) > 300 or g.values[x].size > 300:
            return
        total = 0
        for y in outputs:
            matrix = run(regrad.jacobian(self.model, y, [x]), g.feed())[f"{x}.jacobian"]
            total += np.tensordot(g.weighing(y), matrix, g.values[y].ndim)
        self.compare({f"{x}.grad": total}, self.exact, [f"{x}.grad"], "Jacobian")

    def batch(self):
        """An export that is fixed at a batch of 1 gives each of 3 samples its own results."""
        g = self.graph
        words = set(words_in(g.nodes))
        if g.seed % 2 == 0 or words & UNBATCHED:
            return
        model, feed = g.model_of_one_sample()
        session = regrad.InferenceSession(model, 1)
        rows = {f"{x}_row": np.stack([v, v * 0.9, v * 0.8]) for x, v in feed.items()}
        try:
            got = session.run(rows)
        except regrad.Error as error:
            if words & {"Scan", "RNN", "GRU", "LSTM"} and "for one time step of" in str(error):
                return  # the rows could be more steps as well as more samples
            raise
        for i in range(3):
            for y, want in session.run({x: v[i : i + 1] for x, v in rows.items()}).items():
                if gap(got[y][i % len(got[y])][None], want) > TOLERANCE:  # a constant comes once
                    raise AssertionError(f"sample {i} of {y} differs")


class LargeChecks(Checks):
    """Plain loops would take too long, so the kernels with no rewriting stand in for them."""

    # Among so many elements some lie on a kink, which must not excuse an error in many others.
    norm = 2

    @cached_property
    def settings(self):
        return [("cpu", "default")]

    @cached_property
    def exact_at(self):
        return self.plain(np.float32, "cpu")


LARGE_CHECKS = [Checks.results, Checks.gradients_in_float32, Checks.training]
CHECKS = [
    Checks.results,
    Checks.differences,
    Checks.gradients_in_float32,
    Checks.saved_gradient,
    Checks.second_order,
    Checks.training,
    Checks.other_sizes,
    Checks.misleading_hints,
    Checks.jacobian,
    Checks.batch,
    Checks.in_16_bits,
]
