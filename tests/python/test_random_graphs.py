"""Seeded random graphs, which mix views, fusion and reuse of memory in ways no table would.

Results are compared with ONNX Runtime, and gradients with the unoptimised reference device.
"""

import os

import numpy as np
import pytest

import regrad
from graphs import assert_all_close, parse, run_onnxruntime


class Generator:
    """Grows a graph by one step at a time, each on a tensor that is already there."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.weights = [], {}, []
        shape = tuple(self.pick([1, 2, 3, 5, 8, 17]) for _ in range(self.pick([2, 3, 4, 4])))
        self.shapes = {"x": shape}
        self.x = self.random.normal(size=shape).astype(np.float32)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def constant(self, value):
        name = f"k{len(self.constants)}"
        self.constants[name] = value
        return name

    def weight(self, shape, scale=1.0):
        self.weights.append(self.constant(np.float32(self.random.normal(0, scale, shape))))
        return self.weights[-1]

    def add(self, call, shape):
        name = f"t{len(self.nodes)}"
        self.nodes.append(f"{name} = {call}")
        if shape is not None:
            self.shapes[name] = tuple(int(size) for size in shape)
        return name

    def unary(self, x, shape):
        return f"{self.pick(['Tanh', 'Sigmoid', 'Neg', 'Sin', 'Softsign', 'Erf'])}({x})", shape

    def partner(self, shape):
        fits = [
            n
            for n, s in self.shapes.items()
            if len(s) <= len(shape)
            and all(a in (1, b) for a, b in zip(s[::-1], shape[::-1], strict=False))
        ]
        if self.random.random() < 0.7:
            return self.pick(fits)
        return self.weight([self.pick([1, size]) for size in shape[self.pick(range(len(shape))) :]])

    def binary(self, x, shape):
        operands = self.random.permutation([x, self.partner(shape)])
        return f"{self.pick(['Add', 'Sub', 'Mul'])}({', '.join(operands)})", shape

    def where(self, x, shape):
        mask = self.add(f"Less({self.weight(shape)}, {self.constant(np.float32(0))})", None)
        self.weights.pop()
        return f"Where({mask}, {x}, {self.partner(shape)})", shape

    def transpose(self, x, shape):
        perm = self.random.permutation(len(shape)).tolist()
        return f"Transpose<perm={perm}>({x})", [shape[axis] for axis in perm]

    def reshape(self, x, shape):
        cut = self.pick(range(len(shape)))
        target = [*shape[:cut], int(np.prod(shape[cut : cut + 2])), *shape[cut + 2 :]]
        if target[cut] % 2 == 0 and self.random.random() < 0.5:
            target[cut : cut + 1] = self.random.permutation([2, target[cut] // 2]).tolist()
        return f"Reshape({x}, {self.constant(target)})", target

    def slice(self, x, shape):
        axis, step = self.pick(range(len(shape))), self.pick([1, 1, 2, -1, -2])
        start, end = self.pick(range(shape[axis])), 99999 * int(np.sign(step))
        bounds = ", ".join(self.constant([value]) for value in (start, end, axis, step))
        return f"Slice({x}, {bounds})", resized(
            shape, axis, len(range(shape[axis])[start:end:step])
        )

    def concat(self, x, shape):
        axis = self.pick(range(len(shape)))
        other = self.pick([name for name, s in self.shapes.items() if s == shape])
        return f"Concat<axis={axis}>({x}, {other})", resized(shape, axis, 2 * shape[axis])

    def expand(self, x, shape):
        target = [3 if size == 1 else size for size in shape]
        return f"Expand({x}, {self.constant(target)})", target

    def gather(self, x, shape):
        axis = self.pick(range(len(shape)))
        indices = self.random.integers(-shape[axis], shape[axis], 3)
        return f"Gather<axis={axis}>({x}, {self.constant(indices)})", resized(shape, axis, 3)

    def mean(self, x, shape):
        axes = sorted({self.pick(range(len(shape))) for _ in range(2)})
        return f"ReduceMean<axes={axes}>({x})", [1 if i in axes else n for i, n in enumerate(shape)]

    def softmax(self, x, shape):
        op = self.pick(["Softmax", "LogSoftmax"])
        return f"{op}<axis={self.pick(range(len(shape)))}>({x})", shape

    def layer_norm(self, x, shape):
        return f"LayerNormalization<epsilon=0.1>({x}, {self.weight(shape[-1:])})", shape

    def linear(self, x, shape):
        columns = self.pick([1, 4, 19])
        weight = self.weight((shape[-1], columns), shape[-1] ** -0.5)
        return f"MatMul({x}, {weight})", [*shape[:-1], columns]

    def gram(self, x, shape):
        if len(shape) < 2 or shape[-2] > 64:
            return self.unary(x, shape)
        perm = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        # Squares of squares would soon make the sines that follow chaotic.
        x = self.add(f"Tanh({x})", shape)
        scaled = self.add(f"Div({x}, {self.constant(np.float32(shape[-1]))})", shape)
        flipped = self.add(f"Transpose<perm={perm}>({scaled})", [shape[axis] for axis in perm])
        return f"MatMul({x}, {flipped})", [*shape[:-1], shape[-2]]

    def conv(self, x, shape):
        if len(shape) not in (3, 4):
            return self.binary(x, shape)
        rank, taps, stride = len(shape) - 2, self.pick([1, 3]), self.pick([1, 1, 2])
        groups, out = self.pick([(1, 5), (1, 16), (shape[1], shape[1])])
        size = (out, shape[1] // groups, *[taps] * rank)
        weight = self.weight(size, np.prod(size[1:]) ** -0.5)
        attributes = f"group={groups}, pads={[taps // 2] * 2 * rank}, strides={[stride] * rank}"
        spatial = [(size - 1) // stride + 1 for size in shape[2:]]
        return f"Conv<{attributes}>({x}, {weight}, {self.weight([out])})", [shape[0], out, *spatial]

    def model(self):
        steps = [self.unary, self.binary] * 3 + [
            self.where, self.transpose, self.transpose, self.reshape, self.slice, self.concat,
            self.expand, self.gather, self.mean, self.softmax, self.layer_norm, self.linear,
            self.gram, self.conv, self.conv,
        ]  # fmt: skip
        for _ in range(self.pick(range(5, 30))):
            small = [name for name, shape in self.shapes.items() if np.prod(shape) < 20000]
            x = self.pick(small[-3:] or ["x"])
            self.add(*self.pick(steps)(x, self.shapes[x]))
        made = list(self.shapes)[1:]
        outputs = sorted({made[-1], self.pick(made), self.pick(made)})
        total = self.add(f"ReduceSum<keepdims=0>({self.weight([2])})", None)
        for output in outputs:
            wave = self.add(f"Sin({output})", None)
            total = self.add(
                f"Add({total}, {self.add(f'ReduceMean<keepdims=0>({wave})', None)})", None
            )
        self.nodes.append(f"total = Identity({total})")
        shape = [self.pick([size, f"N{axis}"]) for axis, size in enumerate(self.x.shape)]
        declared = ", ".join(f"float[] {name}" for name in [*outputs, "total"])
        body = " ".join(self.nodes)
        graph = f"g (float[{', '.join(map(str, shape))}] x) => ({declared}) {{ {body} }}"
        return parse(graph, **self.constants)


def resized(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


@pytest.mark.filterwarnings("ignore::regrad.Warning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("REGRAD_RANDOM_GRAPHS", "300"))))
def test_random_graph(seed):
    generator = Generator(seed)
    model, feed = generator.model(), {"x": generator.x}
    assert_all_close(regrad.InferenceSession(model).run(feed), run_onnxruntime(model, feed), 1e-4)

    def trained(**options):
        trainer = regrad.TrainingSession(
            model, loss="total", optimizer=regrad.SGD(lr=0.1, momentum=0.5 * (seed % 2)),
            train=generator.weights, anchors=[regrad.Grad("x")], **options,
        )  # fmt: skip
        return trainer.step(feed) | trainer.gradients(feed) | {"total": trainer.run(feed)["total"]}

    want = trained(device="reference", patterns=regrad.Patterns("minimal"))
    for level in ("minimal", "default", "all"):
        assert_all_close(trained(patterns=regrad.Patterns(level)), want, 1e-4)
