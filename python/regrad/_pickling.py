"""How the extension's objects pickle and deep-copy, and so the objects that hold them."""

from __future__ import annotations

import copyreg
from typing import Any, NoReturn

from . import _help, _native
from ._arrays import Array
from ._errors import Error


class PicklingError(Error, TypeError):
    """Python itself raises TypeError for an object that it cannot pickle."""


class Remade:
    """A value that pickles without its `_native...` attributes, and makes them again."""

    def _remake(self) -> object:
        """An equal value, from the other attributes."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if not name.startswith("_native")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).update(vars(self._remake()) | state)


_help.adopt([Remade])


def load_model(contents: Array) -> _native.Model:
    return _native.load_array(contents)


def _reduce_model(model: _native.Model) -> tuple[Any, tuple[Array]]:
    return load_model, (_native.verbatim_bytes(model),)


def _refuse(native: object) -> NoReturn:
    raise PicklingError(
        f"regrad's {type(native).__name__} cannot be pickled or deep-copied; pass on the model, "
        "the options or the path that it is made from, and make it where it is needed"
    )


for _kind in vars(_native).values():
    if isinstance(_kind, type):
        copyreg.pickle(_kind, _reduce_model if _kind is _native.Model else _refuse)
