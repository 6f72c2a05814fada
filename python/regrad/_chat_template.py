"""Chat templates, rendered as transformers renders them. A template is a stranger's code."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from ._errors import Error, text_library

Chat = dict[str, Any]
"""Its "messages", and perhaps "tools"."""

Spans = list[tuple[int, int]]


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, str]) -> None:
        sandbox = text_library("jinja2.sandbox", "a chat template")
        environment = sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # The block `generation` marks what the assistant says. As a filter it keeps its spacing.
        source, self._blocks = re.subn(r"(\{%[-+]?\s*)generation\b", r"\1filter generation", source)
        source = re.sub(r"(\{%[-+]?\s*)endgeneration\b", r"\1endfilter", source)
        self._mark = secrets.token_hex(8)
        environment.filters["generation"] = lambda text: f"{self._mark}{text}{self._mark}"
        environment.filters["tojson"] = _to_json
        environment.globals |= {"raise_exception": _raise, "strftime_now": _now, **variables}
        try:
            self._template = environment.from_string(source)
        except Exception as error:
            raise Error(f"the chat template is not valid Jinja: {error}") from error

    def prompt(self, chat: Chat) -> str:
        """The chat, up to where the assistant's next turn begins."""
        return self._render(chat, chat["messages"], True)

    def examples(self, chat: Chat, first: int) -> Iterator[tuple[str, Spans]]:
        """Texts to learn from, each with its spans that are the assistant's, from message `first`.

        Usually that is the whole chat. A template may rewrite a turn once others follow it, as by
        dropping its reasoning. Such a turn gets a text of its own, as it would be generated.
        """
        messages = chat["messages"]
        whole = self._render(chat, messages, False)
        turns = [i for i in range(first, len(messages)) if messages[i]["role"] == "assistant"]
        spans = []
        if self._blocks:
            ends = [0]
            for piece in self._marked(chat, messages, False).split(self._mark):
                ends.append(ends[-1] + len(piece))
            earlier = self._marked(chat, messages[:first], False).count(self._mark) if first else 0
            spans, turns = list(zip(ends[1::2], ends[2::2], strict=False))[earlier // 2 :], []
        for turn in turns:
            text = (
                whole
                if turn + 1 == len(messages)
                else self._render(chat, messages[: turn + 1], False)
            )
            span = self._start(chat, turn, text), len(text)
            if whole.startswith(text):
                spans.append(span)
            else:
                yield text, [span]
        if spans:
            yield whole, spans

    def _start(self, chat: Chat, turn: int, text: str) -> int:
        """Where the last turn of `text` begins: after its prompt, or else with its content."""
        earlier = chat["messages"][:turn]
        if earlier and text.startswith(prompt := self._render(chat, earlier, True)):
            return len(prompt)
        other = {"role": "assistant", "content": f"\N{SECTION SIGN}{secrets.token_hex(4)}"}
        return common_length(text, self._render(chat, [*earlier, other], False))

    def _render(self, chat: Chat, messages: list[Any], is_prompt: bool) -> str:
        return self._marked(chat, messages, is_prompt).replace(self._mark, "")

    def _marked(self, chat: Chat, messages: list[Any], is_prompt: bool) -> str:
        variables = {
            "tools": chat.get("tools"),
            "documents": None,
            "add_generation_prompt": is_prompt,
        }
        try:
            return str(self._template.render(messages=messages, **variables))
        except Exception as error:
            raise Error(f"the chat template refuses the messages: {error}") from error


def common_length(a: Sequence[object], b: Sequence[object]) -> int:
    """Of the start that the two share."""
    return next(
        (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape the text for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise ValueError(message)


def _now(form: str) -> str:
    return datetime.now().strftime(form)
