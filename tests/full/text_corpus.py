"""Text to tune on, made from the standard library's docstrings and from a few rules."""

import ast
import csv
import itertools
import json
import random
import sysconfig
from pathlib import Path

PACKAGES = ["asyncio", "email", "logging", "unittest"]
THINGS = {
    "France": "Paris", "Spain": "Madrid", "Italy": "Rome", "Japan": "Tokyo", "Egypt": "Cairo",
    "Peru": "Lima", "Norway": "Oslo", "Kenya": "Nairobi", "Cuba": "Havana", "Greece": "Athens",
}  # fmt: skip


def documented(package):
    """The name and the first paragraph of each function and class that has a docstring."""
    found = {}
    for file in sorted((Path(sysconfig.get_path("stdlib")) / package).glob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                text = " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())
                if len(text) > 25 and not node.name.startswith("__"):
                    found.setdefault(text, node.name)
    return [(name, text) for text, name in found.items()]


def split(rows, held_out):
    random.Random(0).shuffle(rows)
    return rows[held_out:], rows[:held_out]


def topics():
    rows = [{"text": text, "label": p} for p in PACKAGES for _, text in documented(p)[:150]]
    return split(rows, 120)


def pairs():
    by_name = dict(pair for p in [*PACKAGES, "http", "urllib", "xml/dom"] for pair in documented(p))
    return split([{"anchor": name, "positive": text} for name, text in by_name.items()], 192)


def pirate_chats():
    """Each answer begins with "Arr" and ends with "matey!"."""
    facts = [
        (f"What is the capital of {a}?", f"the capital o' {a} be {b}") for a, b in THINGS.items()
    ]
    facts += [
        (f"What is {a} plus {b}?", f"that be {a + b}")
        for a, b in itertools.product([2, 3, 5], [1, 4, 7])
    ]
    facts += [
        (f"Do you like {x}?", f"I be mighty fond o' {x}")
        for x in ["tea", "rain", "music", "cats", "maps"]
    ]
    return [
        {
            "messages": [
                {"role": "user", "content": q},
                {"role": "assistant", "content": f"Arr, {a}, matey!"},
            ]
        }
        for q, a in facts
    ]


def reversals():
    """A task that T5 was not trained for: "3 apples" becomes "apples: 3"."""
    goods = ["apples", "chairs", "books", "lamps", "dogs", "boats", "cups", "keys", "trees", "hats"]
    rows = [
        {"prompt": f"We have {n} {x}.", "completion": f"{x}: {n}"}
        for x in goods
        for n in range(2, 14)
    ]
    return split(rows, 20)


def write(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        if Path(path).suffix == ".csv":
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path
