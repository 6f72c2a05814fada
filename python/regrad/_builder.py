"""Writing models, and extending them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any, NoReturn

import numpy as np

from . import _arguments, _arrays, _help, _native
from ._arrays import Array
from ._errors import Error, warn
from ._model import Model, ModelLike, describe, load

__all__ = ["Builder", "Expression", "Ops"]

_END = 2**63 - 1


def _operator(op: str, reflected: bool = False) -> Callable[[Expression, Any], Expression]:
    def method(self: Expression, other: Any) -> Expression:
        return _apply(op, other, self) if reflected else _apply(op, self, other)

    method.__doc__ = f"Adds a node of the ONNX op {op}."
    return method


class Expression:
    """A symbolic tensor of a `Builder`. It has NumPy's operators and basic indexing.

    A plain number takes the type of the tensor beside it. `==` compares the Python objects; to
    compare elements, use the op `Equal`.
    """

    __array_ufunc__ = None  # so that `array * expression` is ours to compute

    def __init__(self, native: Any) -> None:
        self._native: _native.Expression = native

    @property
    def name(self) -> str:
        """The tensor's name in the model."""
        return self._native.info().name

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """The element type, or its name if NumPy lacks it."""
        return describe([self._native.info()])[0].dtype

    @property
    def shape(self) -> list[int | str | None] | None:
        """For each axis a size, a name or None. It is None if the rank is unknown."""
        return describe([self._native.info()])[0].shape

    @property
    def primitive(self) -> str:
        """For patterns: the name of the primitive op that computes it, as in `Report.graph`."""
        return self._native.primitive()

    @property
    def operands(self) -> list[Expression]:
        """For patterns: the inputs of that primitive op."""
        return [Expression(operand) for operand in self._native.operands()]

    @property
    def number(self) -> float | None:
        """For patterns: the value of a constant whose elements are all equal, or else None."""
        return self._native.number()

    def same_as(self, other: Expression) -> bool:
        """For patterns: returns whether the two expressions are the same computation."""
        return self._native.same_as(native_of("other", other))

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", True)
    __pow__ = _operator("Pow")
    __lt__, __gt__ = _operator("Less"), _operator("Greater")
    __le__, __ge__ = _operator("LessOrEqual"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")

    def __rpow__(self, base: Any) -> Expression:
        # Pow takes a base of any type, which would then be the result's.
        plain = isinstance(base, int | float)
        return _apply("Pow", np.asarray(base, self.dtype) if plain else base, self)

    def __neg__(self) -> Expression:
        return _apply("Neg", self)

    def __abs__(self) -> Expression:
        return _apply("Abs", self)

    def __invert__(self) -> Expression:
        return _apply("Not", self)

    def __getitem__(
        self, index: int | slice | EllipsisType | tuple[int | slice | EllipsisType, ...]
    ) -> Expression:
        parts = index if isinstance(index, tuple) else (index,)
        split = next((i for i, part in enumerate(parts) if part is ...), len(parts))
        # In this order, an axis that is dropped never renumbers one that is still to come.
        order = [*reversed(range(split)), *range(split + 1 - len(parts), 0)]
        builder, result = Builder._around(self._native.builder()), self
        for axis in order:
            part = parts[axis]
            if not isinstance(part, slice):
                result = builder.op.Gather(result, _arguments.integer("an index", part), axis=axis)
            elif part != slice(None):
                step = 1 if part.step is None else part.step
                start = part.start if part.start is not None else 0 if step > 0 else -1
                stop = part.stop if part.stop is not None else _END if step > 0 else -_END
                result = builder.op.Slice(result, [start], [stop], [axis], [step])
        return result

    def __iter__(self) -> NoReturn:
        raise Error(f"'{self.name}' is one tensor; for more results of its op, pass outputs=")

    def __bool__(self) -> NoReturn:
        raise Error(f"'{self.name}' has no value until the model runs; use Where or If")

    def __repr__(self) -> str:
        return f"<regrad.Expression '{self.name}': {self.dtype} {self.shape}>"


class Ops:
    """Adds ONNX nodes to a `Builder`, as in `b.op.Tanh(x)` or `b.op["com.microsoft.Gelu"](x)`.

    Positional arguments are the node's inputs: expressions, arrays, numbers, lists of numbers, or
    None to leave one out. Keyword arguments are its attributes, except for `outputs`, which sets
    the number of results of an op that has optional ones. Several results come as a tuple.
    """

    def __init__(self, native: Any) -> None:
        self._native: _native.Builder = native

    def __getitem__(self, op: str) -> Callable[..., Any]:
        def add(*inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
            results = self._native.node(
                _arguments.text("the op", op),
                [_input(value) for value in inputs],
                {name: _attribute(name, v) for name, v in attributes.items() if v is not None},
                None if outputs is None else _arguments.integer("outputs", outputs, 1, 2**16),
            )
            return Expression(results[0]) if len(results) == 1 else tuple(map(Expression, results))

        return add

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("_"):
            raise AttributeError(op)
        return self[op]

    def __repr__(self) -> str:
        return "<regrad.Ops of a Builder>"


class Builder:
    """Builds an ONNX model one op at a time. Each op is checked as it is added.

    Example:
        ```python
        b = regrad.Builder()
        x = b.input("x", "float32", ["N", 3])
        y = b.op.Tanh(x @ b.weight("w", array)) * 2
        (dx,) = b.grad(y, [x])
        b.output("loss", b.op.ReduceMean(dx * dx, keepdims=0))
        model = b.build()
        ```

    Args:
        model: A model to copy and extend. By default the builder starts empty.
        opset: The opset to write. By default, that of `model`, or else 21.
    """

    def __init__(self, model: ModelLike | None = None, opset: int | None = None) -> None:
        opset = None if opset is None else _arguments.integer("opset", opset)
        self._native = (
            _native.Builder(opset) if model is None else _native.Builder(load(model)._native, opset)
        )
        self._outputs: list[str] = []

    def __repr__(self) -> str:
        return f"<regrad.Builder that has added the outputs {_help.brief(self._outputs)}>"

    @classmethod
    def _around(cls, native: _native.Builder) -> Builder:
        builder = cls.__new__(cls)
        builder._native, builder._outputs = native, []
        return builder

    @property
    def op(self) -> Ops:
        """Adds nodes: `op.Conv(x, w, strides=[2, 2])`, or `op["com.microsoft.Gelu"](x)`."""
        return Ops(self._native)

    def input(
        self, name: str, dtype: str | type | np.dtype[Any], shape: Sequence[int | str | None]
    ) -> Expression:
        """Adds an input. Each axis of `shape` is a size, a name, or None."""
        if isinstance(shape, str) or not isinstance(shape, Iterable):
            _arguments.refuse("shape", "a list of sizes and names", shape)
        axes = [
            axis if isinstance(axis, str | None) else _arguments.integer("an axis", axis, 0)
            for axis in shape
        ]
        return Expression(
            self._native.input(_arguments.text("name", name), _arrays.type_name(dtype), axes)
        )

    def weight(self, name: str, values: Array) -> Expression:
        """Adds a trainable initializer."""
        return Expression(self._native.weight(_arguments.text("name", name), lent(values, name)))

    def constant(self, values: Array) -> Expression:
        """Adds a constant, which does not train."""
        return Expression(self._native.constant(lent(values)))

    def __getitem__(self, name: str) -> Expression:
        """Returns the model's tensor of this name."""
        return Expression(self._native.find(_arguments.text("the name", name)))

    def call(
        self,
        model: ModelLike,
        inputs: Mapping[str, Expression],
        name: str | None = None,
        train: bool = True,
    ) -> dict[str, Expression]:
        """Makes another model a part of this one, and returns its outputs by name.

        Args:
            model: The model to call, of any opset. Its weights are not copied.
            inputs: An expression for each of its inputs, by name.
            name: The part's name. Its tensors and weights become "name/tensor", and a second call
                under that name shares the weights. By default, that of an earlier call of this
                `Model`, or else "model", "model_2" and so on.
            train: With False the weights are frozen, and the part runs in inference mode.
        """
        if not isinstance(inputs, Mapping):
            _arguments.refuse("inputs", "a mapping from names to expressions", inputs)
        given = {
            _arguments.text("each key", key): native_of(f"input '{key}'", value)
            for key, value in inputs.items()
        }
        called = load(model)
        name = "" if name is None else _arguments.text("name", name)
        results = self._native.call(called._native, given, name, bool(train))
        return {info.name: Expression(results[info.name]) for info in called.outputs}

    def grad(self, of: Expression, wrt: Expression | Iterable[Expression]) -> list[Expression]:
        """Returns the gradients of the sum of `of`. They can be differentiated again."""
        tensors = wrt if isinstance(wrt, Iterable) and not isinstance(wrt, Expression) else [wrt]
        natives = [native_of("each of wrt", x) for x in tensors]
        return [Expression(x) for x in self._native.grad(native_of("of", of), natives)]

    def subgraph(self) -> Builder:
        """Returns a builder for the body of an If, Loop or Scan. It may read this one's tensors."""
        return Builder._around(self._native.subgraph())

    def output(self, name: str, value: Expression) -> None:
        """Makes `value` an output of the model, called `name`."""
        self._native.output(_arguments.text("name", name), native_of("the output", value))
        self._outputs.append(name)

    def build(self) -> Model:
        """Returns the model as built so far."""
        native = self._native.build()
        warn(_native.derivative_warnings(native))
        return Model(native)


def native_of(argument: str, value: object) -> _native.Expression:
    if not isinstance(value, Expression):
        _arguments.refuse(argument, "an expression of a Builder", value)
    return value._native


def lent(values: Any, name: str = "the array") -> object:
    if values is None or isinstance(values, list | dict):
        _arguments.refuse(f"'{name}'", "a NumPy array or a DLPack tensor", values)
    return _arrays.lend({name: values})[name]


def _apply(op: str, *inputs: object) -> Expression:
    return Expression(_native.apply_op(op, [_input(value) for value in inputs]))


def _input(value: object) -> _native.OpInput:
    if value is None:
        return _native.OpInput()
    if isinstance(value, Expression):
        return _native.OpInput(value._native)
    if not isinstance(value, int | float | str | list | tuple):
        return _native.constant_input(lent(value, "an input"), False)
    try:
        array = np.asarray(value, None if np.size(value) else np.int64)
    except ValueError:
        _arguments.refuse("an input", "a list of numbers", value)
    return _native.constant_input(lent(array, "an input"), array.dtype.kind in "if")


def _attribute(name: str, value: Any) -> object:
    if isinstance(value, Builder):
        return value._native
    if isinstance(value, np.dtype | type):
        return _arrays.type_name(value)
    if isinstance(value, np.ndarray):
        return (lent(value, name),)
    if hasattr(value, "node") and hasattr(value, "SerializeToString"):  # an onnx.GraphProto
        return value.SerializeToString()
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | range):
        if value and all(isinstance(item, str) for item in value):
            return list(value)
        return [_number(name, item) for item in value]
    return _number(name, value)


def _number(name: str, value: object) -> int | float:
    if isinstance(value, int | np.integer):
        return _arguments.integer(f"attribute '{name}'", value)
    return _arguments.real(f"attribute '{name}'", value)
