"""Generating tokens from a language model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, SupportsIndex

import numpy as np

from . import _arguments, _native, _patterns
from ._arrays import Array
from ._errors import Error, warn
from ._model import ModelLike, native_of
from ._patterns import Patterns, Report
from ._session import report_of

__all__ = ["Generator", "GeneratorStats"]

TokenIds = Iterable[SupportsIndex]


class GeneratorStats(NamedTuple):
    """The work of a `Generator` since it was made.

    Attributes:
        tokens: The tokens that the decoder has computed, and not found in its cache.
        plans: The plans that it was compiled into.
        cache_bytes: The size of its cache now, with any spare capacity.
        in_place: Whether the cache is updated in place, so that one plan serves all tokens.
    """

    tokens: int
    plans: int
    cache_bytes: int
    in_place: bool


class Generator:
    """Generates token ids from a decoder, or from an encoder and its decoder.

    It keeps the KV cache of its last tokens, so a prompt that begins with them costs only the rest.

    Args:
        source: A model, or a folder as ONNX Runtime GenAI or Optimum lay it out.
        threads: The number of threads. By default, one for each core that the process may use.
        device: "cpu", "cuda", "cuda:1", or "reference" for plain loops with no fusion.
        context: The most tokens of a prompt and its reply together. By default, what the folder's
            settings or the model's table of positions allow.
        chunk: The most tokens of a prompt that run at once.
        cache: The type of a cache that is updated in place: "float32" or "float16". By default, the
            model's own.
        encoder: The encoder that the decoder reads, where no folder gives it.
        start_token: The token that such a decoder begins with, where no folder gives it.
        patterns: The graph optimisations to apply. By default, `Patterns("default")`.
        profile: Whether to time each kernel, for `report`.
    """

    def __init__(
        self,
        source: ModelLike,
        threads: int | None = None,
        device: str = "cpu",
        *,
        context: int | None = None,
        chunk: int = 256,
        cache: str | None = None,
        encoder: ModelLike | None = None,
        start_token: int | None = None,
        patterns: Patterns | None = None,
        profile: bool = False,
    ) -> None:
        options = _native.GeneratorOptions(
            threads=_arguments.threads(threads),
            device=_arguments.text("device", device),
            context=_arguments.optional(_arguments.integer, "context", context),
            chunk=_arguments.integer("chunk", chunk),
            cache=_arguments.optional(_arguments.text, "cache", cache),
            encoder=None if encoder is None else native_of(encoder),
            start_token=_arguments.optional(_arguments.integer, "start_token", start_token),
            patterns=_patterns.chosen(patterns),
            profile=bool(profile),
        )
        is_path = isinstance(source, str | os.PathLike)
        model = _arguments.path("source", source) if is_path else native_of(source)
        self._native = _native.Generator(model, options)
        self._device = device
        self._warn()

    def __repr__(self) -> str:
        context = "" if self.context is None else f" with a context of {self.context}"
        return f"<regrad.Generator{context} on {self._device}>"

    @property
    def context(self) -> int | None:
        """The most tokens of a prompt and its reply together, or `None` if no limit is known."""
        return self._native.context()

    def stream(
        self,
        prompt: TokenIds,
        max_tokens: int = 256,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int = 0,
        stop: TokenIds | None = None,
        *,
        repetition_penalty: float | None = None,
    ) -> Iterator[int]:
        """Returns an iterator over the new tokens. Each is computed when it is asked for.

        An option that is `None` takes the folder's setting. The reply also ends when the context
        is full.

        Args:
            prompt: Token ids, as a list or an array.
            max_tokens: The most new tokens.
            temperature: What the logits are divided by. 0 is greedy, as is a source that has no
                settings.
            top_p: Samples from the fewest tokens that have this probability together.
            top_k: Samples from so many of the likeliest tokens; 0 for all.
            seed: The same seed gives the same tokens.
            stop: The tokens that end the reply, and are its last. With `[]`, none does.
            repetition_penalty: Makes the tokens so far less likely, as in transformers.
        """
        options = _native.GenerateOptions(
            max_tokens=_arguments.integer("max_tokens", max_tokens),
            temperature=_arguments.optional(_arguments.real, "temperature", temperature),
            top_p=_arguments.optional(_arguments.real, "top_p", top_p),
            top_k=_arguments.optional(_arguments.integer, "top_k", top_k),
            seed=_arguments.integer("seed", seed, 0, 2**64 - 1),
            stop=_arguments.optional(_token_ids, "stop", stop),
            repetition_penalty=_arguments.optional(
                _arguments.real, "repetition_penalty", repetition_penalty
            ),
        )
        return self._tokens_of(self._native.stream(_token_ids("prompt", prompt), options))

    def generate(
        self,
        prompt: TokenIds,
        max_tokens: int = 256,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int = 0,
        stop: TokenIds | None = None,
        *,
        repetition_penalty: float | None = None,
    ) -> list[int]:
        """Returns the new tokens as a list. The arguments are those of `stream`."""
        options = max_tokens, temperature, top_p, top_k, seed, stop
        return list(self.stream(prompt, *options, repetition_penalty=repetition_penalty))

    def logits(self, prompt: TokenIds, reply: TokenIds = ()) -> Array:
        """Returns the float32 scores of the token that would follow `prompt` and then `reply`."""
        scores = self._native.logits(_token_ids("prompt", prompt), _token_ids("reply", reply))
        self._warn()
        return scores

    def stats(self) -> GeneratorStats:
        """Tells how much was computed and planned, and how the cache is held."""
        stats = self._native.stats()
        return GeneratorStats(stats.tokens, stats.plans, stats.cache_bytes, stats.in_place)

    def report(self) -> Report:
        """Describes the decoder's last run: its optimised graph, its memory, and any profile."""
        return report_of(self._native.report())

    def _tokens_of(self, stream: _native.TokenStream) -> Iterator[int]:
        while (token := stream.next()) is not None:
            self._warn()
            yield token

    def _warn(self) -> None:
        if messages := self._native.take_warnings():
            warn(messages)


def _token_ids(argument: str, value: object) -> list[int]:
    """Also takes a batch of one, as tokenizers return it."""
    if hasattr(value, "tolist") and not isinstance(value, np.generic):
        value = value.tolist()
    if isinstance(value, bytes | Mapping) or not isinstance(value, Iterable):
        _arguments.refuse(argument, "a list of token ids", value)
    items = [value] if isinstance(value, str) else list(value)
    if any(isinstance(item, str | Mapping) for item in items):
        raise Error(f"{argument} is text, but a Generator takes token ids; tokenize it first")
    if items and isinstance(items[0], list | tuple):
        if len(items) > 1:
            raise Error(f"{argument} is a batch of {len(items)}, but a Generator takes one list")
        return _token_ids(argument, items[0])
    return [_arguments.integer(f"each token id in {argument}", item) for item in items]
