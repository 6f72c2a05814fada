"""`regrad generate`: one reply, or a chat on a terminal."""

from __future__ import annotations

import contextlib
import json
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any

from ._errors import Error
from ._generating import Generator

Messages = list[dict[str, str]]


def run(
    source: str,
    prompt: str | None,
    write: Callable[[str], None],
    *,
    system: str | None,
    as_json: bool,
    threads: int | None,
    device: str,
    raw: bool,
    stop: list[str],
    **sampling: Any,
) -> None:
    warnings.filterwarnings("ignore", "'.*' has several models")  # the command has said so
    warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
    generator = Generator(source, threads, device)
    opening = [] if system is None else [{"role": "system", "content": system}]
    has_turns = bool(opening) or (not raw and generator._tokenizer(raw).has_chat_template)

    def reply(history: Messages, text: str, said: list[str]) -> None:
        given = [*history, {"role": "user", "content": text}] if has_turns else text
        for piece in generator.stream(given, stop=stop or None, raw=raw, **sampling):
            said.append(piece)
            if not as_json:
                write(piece)

    def end(said: list[str]) -> None:
        write(json.dumps({"text": "".join(said)}) + "\n" if as_json else "\n")

    if prompt is not None or not sys.stdin.isatty():
        said: list[str] = []
        reply(opening, _read_prompt() if prompt is None else prompt, said)
        return end(said)

    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (it gives `input` editing and a history)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print("Ctrl-C stops a reply, /clear forgets the chat, and Ctrl-D ends it.", file=sys.stderr)
    turns: Messages = []
    while (text := _next_line()) is not None:
        if text.strip() == "/clear":
            turns.clear()
        elif text.strip():
            if has_turns:
                _make_room(generator, opening, turns, text, sampling["max_tokens"])
            said = []
            try:
                with contextlib.suppress(KeyboardInterrupt):
                    reply(opening + turns, text, said)
                turns += [
                    {"role": "user", "content": text},
                    {"role": "assistant", "content": "".join(said)},
                ]
            except Error as error:
                print(f"error: {error}", end="", file=sys.stderr, flush=True)
            end(said)


def _read_prompt() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except UnicodeDecodeError as error:
        raise Error(f"the prompt on standard input is not UTF-8: {error}") from error


def _next_line() -> str | None:
    try:
        return input("> ")
    except (EOFError, KeyboardInterrupt):
        print()
        return None


def _make_room(
    generator: Generator, opening: Messages, turns: Messages, text: str, reply: int
) -> None:
    """Forgets the oldest turns until the context has room for a reply."""
    if generator.context is None:
        return
    room, before = generator.context - min(reply, generator.context // 2), len(turns)
    encode = generator._tokenizer(False).encode_prompt
    while (
        turns
        and len(encode({"messages": [*opening, *turns, {"role": "user", "content": text}]})) > room
    ):
        del turns[:2]
    if len(turns) < before:
        print("(the context is full, so the oldest turns are forgotten)", file=sys.stderr)
