"""The types of the extension's generator."""

from ._arrays import Array
from ._native import Model
from ._native_derivatives import Patterns, Report

class GeneratorOptions:
    def __init__(
        self,
        threads: int | None,
        device: str,
        context: int | None,
        chunk: int,
        cache: str | None,
        encoder: Model | None,
        start_token: int | None,
        patterns: Patterns,
        profile: bool,
    ) -> None: ...

class GenerateOptions:
    def __init__(
        self,
        max_tokens: int,
        temperature: float | None,
        top_p: float | None,
        top_k: int | None,
        seed: int,
        stop: list[int] | None,
        repetition_penalty: float | None,
    ) -> None: ...

class GeneratorStats:
    tokens: int
    plans: int
    cache_bytes: int
    in_place: bool

class TokenStream:
    def next(self) -> int | None: ...

class Generator:
    def __init__(self, source: Model | str, options: GeneratorOptions, /) -> None: ...
    def stream(self, prompt: list[int], options: GenerateOptions, /) -> TokenStream: ...
    def logits(self, prompt: list[int], reply: list[int], /) -> Array: ...
    def context(self) -> int | None: ...
    def has_encoder(self) -> bool: ...
    def folder(self) -> str: ...
    def stats(self) -> GeneratorStats: ...
    def report(self) -> Report: ...
    def take_warnings(self) -> list[str]: ...
