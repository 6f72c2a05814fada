"""Generating tokens from a language model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from . import _arguments, _native, _patterns, _sources
from ._arrays import Array
from ._errors import Error, warn
from ._model import ModelLike, native_of
from ._patterns import Patterns, Report
from ._session import report_of
from ._tokenizer import Tokenizer

__all__ = ["Generator", "GeneratorStats"]

TokenIds = Iterable[SupportsIndex]
Prompt = str | Sequence[Mapping[str, Any]] | TokenIds
Stop = str | Iterable[str | SupportsIndex]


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
    """Generates text or token ids from a decoder, or from an encoder and its decoder.

    It keeps the KV cache of its last tokens, so a prompt that begins with them costs only the rest.

    Args:
        source: A model, a file, a folder, or hf://owner/name. Text needs the tokenizer there.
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
        model = (
            _sources.local("source", source)
            if isinstance(source, str | os.PathLike)
            else native_of(source)
        )
        self._tokenizers: dict[bool, Tokenizer] = {}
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
        prompt: Prompt,
        max_tokens: int = 256,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int = 0,
        stop: Stop | None = None,
        *,
        raw: bool = False,
        repetition_penalty: float | None = None,
    ) -> Iterator[Any]:
        """Returns an iterator over the reply: pieces of text, or ids for a prompt of ids.

        Each is computed when it is asked for. An option that is `None` takes the folder's setting.
        The reply also ends when the context is full.

        Args:
            prompt: A string, which is the user's message if the model has a chat template; a list
                of {"role", "content"}; or token ids, as a list or an array.
            max_tokens: The most new tokens.
            temperature: What the logits are divided by. 0 is greedy, as is a source that has no
                settings.
            top_p: Samples from the fewest tokens that have this probability together.
            top_k: Samples from so many of the likeliest tokens; 0 for all.
            seed: The same seed gives the same tokens.
            stop: The ids that end the reply, in place of the model's own; with `[]`, none does. A
                reply of text also ends before any string in it.
            raw: Gives a string no chat template, and lets text spell special tokens.
            repetition_penalty: Makes the tokens so far less likely, as in transformers.
        """
        ids, tokenizer = self._encode(prompt, bool(raw))
        words, ends = _stops(stop)
        if words and tokenizer is None:
            raise Error("stop holds text, so the prompt must be text too")
        options = _native.GenerateOptions(
            max_tokens=_arguments.integer("max_tokens", max_tokens),
            temperature=_arguments.optional(_arguments.real, "temperature", temperature),
            top_p=_arguments.optional(_arguments.real, "top_p", top_p),
            top_k=_arguments.optional(_arguments.integer, "top_k", top_k),
            seed=_arguments.integer("seed", seed, 0, 2**64 - 1),
            stop=ends,
            repetition_penalty=_arguments.optional(
                _arguments.real, "repetition_penalty", repetition_penalty
            ),
        )
        tokens = self._tokens_of(self._native.stream(ids, options))
        if tokenizer is None:
            return tokens
        continues = (
            isinstance(prompt, str)
            and not self._native.has_encoder()
            and (raw or not tokenizer.has_chat_template)
        )
        last = [tokenizer.eos] if ends is None else ends
        step = tokenizer.decoder(ids if continues else [])
        return _until(words, (step(t) or "" for t in takewhile(lambda t: t not in last, tokens)))

    def generate(
        self,
        prompt: Prompt,
        max_tokens: int = 256,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int = 0,
        stop: Stop | None = None,
        *,
        raw: bool = False,
        repetition_penalty: float | None = None,
    ) -> Any:
        """Returns the whole reply: a string, or a list of ids. The arguments are as in `stream`."""
        prompt = list(prompt) if isinstance(prompt, Iterator) else prompt
        options = max_tokens, temperature, top_p, top_k, seed, stop
        reply = self.stream(prompt, *options, raw=raw, repetition_penalty=repetition_penalty)
        return "".join(reply) if _is_text(prompt) else list(reply)

    def logits(self, prompt: Prompt, reply: TokenIds = (), *, raw: bool = False) -> Array:
        """Returns the float32 scores of the token that would follow `prompt` and then `reply`."""
        scores = self._native.logits(self._encode(prompt, bool(raw))[0], _token_ids("reply", reply))
        self._warn()
        return scores

    def stats(self) -> GeneratorStats:
        """Tells how much was computed and planned, and how the cache is held."""
        stats = self._native.stats()
        return GeneratorStats(stats.tokens, stats.plans, stats.cache_bytes, stats.in_place)

    def report(self) -> Report:
        """Describes the decoder's last run: its optimised graph, its memory, and any profile."""
        return report_of(self._native.report())

    def _tokenizer(self, raw: bool) -> Tokenizer:
        if raw not in self._tokenizers:
            if not (folder := self._native.folder()):
                raise Error(
                    "the prompt is text, and the model came from no folder with a tokenizer; "
                    "give token ids"
                )
            self._tokenizers[raw] = Tokenizer(folder, raw)
        return self._tokenizers[raw]

    def _encode(self, prompt: Any, raw: bool) -> tuple[list[int], Tokenizer | None]:
        if not _is_text(prompt):
            return _token_ids("prompt", prompt), None
        tokenizer = self._tokenizer(raw)
        if isinstance(prompt, str):
            if raw or not tokenizer.has_chat_template:
                return tokenizer.encode([prompt])[0], tokenizer
            prompt = [{"role": "user", "content": prompt}]
        return tokenizer.encode_prompt({"messages": prompt}), tokenizer

    def _tokens_of(self, stream: _native.TokenStream) -> Iterator[int]:
        while (token := stream.next()) is not None:
            self._warn()
            yield token

    def _warn(self) -> None:
        if messages := self._native.take_warnings():
            warn(messages)


def _is_text(prompt: object) -> bool:
    is_chat = (
        isinstance(prompt, list | tuple) and prompt and all(isinstance(m, Mapping) for m in prompt)
    )
    return isinstance(prompt, str) or bool(is_chat)


def _stops(stop: Any) -> tuple[list[str], list[int] | None]:
    """Its strings and its ids. Strings alone leave the model's own ids in force."""
    if stop is None or not isinstance(stop, str | list | tuple):
        return [], _arguments.optional(_token_ids, "stop", stop)
    items = [stop] if isinstance(stop, str) else list(stop)
    words = [item for item in items if isinstance(item, str)]
    if "" in words:
        raise Error("stop holds an empty string")
    ids = _token_ids("stop", [item for item in items if not isinstance(item, str)])
    return words, ids if ids or not words else None


def _until(words: list[str], pieces: Iterator[str]) -> Iterator[str]:
    """Ends before the first of the words, and so holds back what may be the start of one."""
    held = ""
    for piece in pieces:
        held += piece
        found = [held.index(word) for word in words if word in held]
        unsure = (i for i in range(len(held)) if any(word.startswith(held[i:]) for word in words))
        if end := min(found) if found else next(unsure, len(held)):
            yield held[:end]
        if found:
            return
        held = held[end:]
    if held:
        yield held


def _token_ids(argument: str, value: object) -> list[int]:
    """Also takes a batch of one, as tokenizers return it."""
    if hasattr(value, "tolist") and not isinstance(value, np.generic):
        value = value.tolist()
    if isinstance(value, bytes | Mapping) or not isinstance(value, Iterable):
        _arguments.refuse(argument, "a list of token ids", value)
    items = [value] if isinstance(value, str) else list(value)
    if any(isinstance(item, str | Mapping) for item in items):
        _arguments.refuse(
            argument, "token ids, or for a prompt one string or a list of messages", value
        )
    if items and isinstance(items[0], list | tuple):
        if len(items) > 1:
            raise Error(f"{argument} is a batch of {len(items)}, but a Generator takes one list")
        return _token_ids(argument, items[0])
    return [_arguments.integer(f"each token id in {argument}", item) for item in items]
