"""The types of the extension's derivatives and patterns."""

from ._native import Model

def grad(model: Model, of: str, wrt: list[str], /) -> Model: ...
def named_grad(model: Model, of: str, wrt: list[tuple[str, str]], /) -> Model: ...

class PatternInfo:
    name: str
    enabled: bool
    mandatory: bool
    summary: str

def patterns() -> list[PatternInfo]: ...

class PatternChoices:
    def __init__(self, enable: list[str], disable: list[str], /) -> None: ...

class Patterns:
    def __init__(self, level: str, choices: PatternChoices, /) -> None: ...
    def enabled(self, name: str, /) -> bool: ...

class Report:
    patterns: dict[str, int]
    graph: str
    arena_bytes: int
