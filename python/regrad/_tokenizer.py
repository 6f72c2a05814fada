"""A model's tokenizer and chat template, through the libraries `tokenizers` and `jinja2`."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ._chat_template import Chat, ChatTemplate, common_length
from ._errors import Error, text_library

Marked = tuple[list[int], list[bool]]
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")


class Tokenizer:
    """The methods are those of the C++ class, which documents them.

    The special tokens are given secret spellings, and only what a chat template has written is
    turned into those. So no text of a user's can be one, unless it is `raw`.
    """

    def __init__(self, folder: str, raw: bool) -> None:
        self._library = text_library("tokenizers", "text")
        self._folder, self._is_raw = Path(folder), raw
        spec = _read_json(self._folder / "tokenizer.json")
        if not spec:
            raise Error(f"text needs a tokenizer.json, and '{folder}' has none")
        self._config = _read_json(self._folder / "special_tokens_map.json")
        self._config |= {
            k: v for k, v in _read_json(self._folder / "tokenizer_config.json").items() if v
        }
        self._named = {
            key: token["content"] if isinstance(token, dict) else token
            for key, token in self._config.items()
            if key.endswith("_token") and isinstance(token, str | dict)
        }
        try:
            self._secrets = _respell_special_tokens(spec, self._named.values())
            self._own = self._library.Tokenizer.from_str(
                json.dumps(spec | {"padding": None, "truncation": None})
            )
            self._is_compiled = hasattr(self._own, "compile")  # from version 1 of the library on
            self._own = self._own.compile() if self._is_compiled else self._own
        except Exception as error:  # the library raises Exception itself
            raise Error(f"cannot use '{self._folder / 'tokenizer.json'}': {error}") from error
        guises = {token: secret.upper() for token, secret in self._secrets.items()}
        self._reveal, self._disguise = _replacer(self._secrets), _replacer(guises)
        self._restore = _replacer({guise: token for token, guise in guises.items()})
        source = self._template_source()
        self._template = ChatTemplate(source, self._named) if source else None
        self.eos = self._id_of("eos_token")

    def _template_source(self) -> str | None:
        if (file := self._folder / "chat_template.jinja").is_file():
            return file.read_text("utf-8-sig")
        source = (_read_json(self._folder / "chat_template.json") | self._config).get(
            "chat_template"
        )
        if isinstance(source, list):
            return {one["name"]: one["template"] for one in source}.get("default")
        return source

    def _id_of(self, role: str) -> int | None:
        if role in self._named:
            found: int | None = self._own.token_to_id(self._reveal(self._named[role]))
            return found
        number = _read_json(self._folder / "config.json").get(f"{role}_id")
        number = number[0] if isinstance(number, list) and number else number
        return number if isinstance(number, int) and number >= 0 else None

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    def settings(self) -> tuple[int | None, int | None, int | None, bool]:
        trained_on = _read_json(self._folder / "sentence_bert_config.json").get("max_seq_length")
        length = trained_on or self._config.get("model_max_length")
        # transformers writes 1e30 for no limit.
        length = length if isinstance(length, int) and length < 2**31 else None
        return self.eos, self._id_of("pad_token"), length, self.has_chat_template

    def encode(self, texts: list[str], max_length: int | None = None) -> Marked:
        encoding = self._encode(
            [self._reveal(t) for t in texts] if self._is_raw else texts, True, max_length
        )
        # Formatted text may begin with the token that the tokenizer puts first.
        twice = self._is_raw and encoding.ids[:2] == [self._id_of("bos_token")] * 2
        return encoding.ids[twice:], [kind == 1 for kind in encoding.type_ids[twice:]]

    def encode_bare(self, text: str) -> list[int]:
        return list(self._encode([self._reveal(text) if self._is_raw else text], False).ids)

    def _encode(self, texts: list[str], adds: bool, max_length: int | None = None) -> Any:
        try:
            if self._is_compiled:
                cut = self._library.Truncation(max_length) if max_length else None
                given = texts[0] if len(texts) == 1 else texts
                return self._own.encode(given, add_special_tokens=adds, truncation=cut)
            self._own.enable_truncation(max_length) if max_length else self._own.no_truncation()
            return self._own.encode(*texts, add_special_tokens=adds)
        except Exception as error:
            raise Error(f"the tokenizer refuses the text: {error}") from error

    def encode_prompt(self, chat: str | Chat) -> list[int]:
        template, checked = self._prepare(chat)
        return self._encode_rendered(template.prompt(checked))

    def encode_chat(self, chat: str, first: int) -> list[Marked]:
        template, checked = self._prepare(chat)
        examples = []
        for text, spans in template.examples(checked, first):
            ids = self._encode_rendered(text)
            marks = [False] * len(ids)
            for span in spans:
                start, end = (common_length(ids, self._encode_rendered(text[:at])) for at in span)
                marks[start:end] = [True] * (end - start)
            examples.append((ids, marks))
        return examples

    def _encode_rendered(self, text: str) -> list[int]:
        return list(self._encode([self._restore(self._reveal(text))], False).ids)

    def _prepare(self, chat: str | Chat) -> tuple[ChatTemplate, Chat]:
        if self._template is None:
            raise Error(f"messages need a chat template, and '{self._folder}' has none")
        given: Chat = self._as_text(json.loads(chat) if isinstance(chat, str) else chat)
        for number, message in enumerate(given["messages"], 1):
            if message.get("role") not in _ROLES:
                raise Error(
                    f"message {number} has the role {message.get('role')!r}, not one of {_ROLES}"
                )
            content = message.get("content")
            if isinstance(content, list):
                if not all(
                    isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
                ):
                    raise Error(f"message {number} has a part that is not text")
                message["content"] = "".join(part["text"] for part in content)
            elif not isinstance(content, str) and not (
                content is None and message.get("tool_calls")
            ):
                raise Error(f"message {number} needs text as its 'content', and has {content!r}")
        return self._template, given

    def _as_text(self, value: Any) -> Any:
        """A plain copy, with special tokens disguised, and without the Nones that Parquet adds."""
        if isinstance(value, str):
            return value if self._is_raw else self._disguise(value)
        if isinstance(value, Mapping):
            return {self._as_text(k): self._as_text(v) for k, v in value.items() if v is not None}
        if isinstance(value, list | tuple):
            return [self._as_text(item) for item in value]
        if not isinstance(value, int | float | None):
            raise Error(f"a chat holds text, numbers, lists and dicts, not {type(value).__name__}")
        return value

    def decode(self, ids: list[int]) -> str:
        return str(self._own.decode(ids, skip_special_tokens=True))

    def decoder(self, context: list[int]) -> Callable[[int], str | None]:
        """Gives the text that each next token completes. The tokens before decide on its spaces."""
        if self._is_compiled:
            step: Callable[[int], str | None] = self._own.decode_stream(context, True).step
            return step
        stream = self._library.decoders.DecodeStream(context, skip_special_tokens=True)
        return lambda token: stream.step(self._own, token)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (OSError, TypeError, ValueError) as error:
        raise Error(f"cannot read '{path}': {error}") from error


def _replacer(replacements: Mapping[str, str]) -> Callable[[str], str]:
    longest_first = sorted(replacements, key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
    return lambda text: pattern.sub(lambda found: replacements[found[0]], text)


def _respell_special_tokens(spec: dict[str, Any], named: Iterable[str]) -> dict[str, str]:
    """Changes a tokenizer.json, and returns the new spellings. The ids stay."""
    model, added = spec["model"], spec.setdefault("added_tokens", [])
    is_list = isinstance(model["vocab"], list)  # of a unigram model's pieces and their scores
    ids = {piece: i for i, (piece, _) in enumerate(model["vocab"])} if is_list else model["vocab"]
    special = {*named, *(token["content"] for token in added if token.get("special"))}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    unlisted = (special & ids.keys()) - {token["content"] for token in added}
    added += [{"id": ids[token], "content": token, **flags} for token in unlisted]
    added.sort(key=lambda token: token["id"])
    nonce, secret = secrets.token_hex(8), {}
    for token in added:
        if token["content"] in special:
            secret[token["content"]] = f"x{nonce}x{token['id']}x"
            token |= {"content": secret[token["content"]], "special": True}
    if is_list:
        model["vocab"] = [[secret.get(piece, piece), score] for piece, score in model["vocab"]]
    else:
        model["vocab"] = {secret.get(piece, piece): i for piece, i in ids.items()}
    if model.get("unk_token") in secret:
        model["unk_token"] = secret[model["unk_token"]]
    if "merges" in model:
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        model["merges"] = [
            [a, b] for a, b in pairs if not (a in secret or b in secret or a + b in secret)
        ]
    return secret
