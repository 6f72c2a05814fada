"""Text gives the same rows in every form that it may come in."""

import csv
import gzip
import io
import json

import pandas as pd
import polars as pl
import pytest

import regrad
from support import text_models as tiny
from support.text_models import chat, write_lines

ROWS = [
    {"id": 1, "text": 'red, "one"\ntwo; blue', "label": "é"},
    {"id": 2, "text": "# green | cat", "label": "b"},
    {"id": 3, "text": "None", "label": "b"},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(separator=",", rows=ROWS):
    writer = csv.DictWriter(
        text := io.StringIO(), list(rows[0]), delimiter=separator, lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.fixture
def folder(tmp_path):
    """Its tokenizer has an id for each character, so that no space can go unnoticed."""
    letters = sorted(set(LINES + "\n\r<>[]{}:") - set("\\{}[]:<>123"))
    vocabulary = {piece: i for i, piece in enumerate(tiny.SPECIAL + letters)}
    model = {"type": "BPE", "unk_token": "<unk>", "vocab": vocabulary, "merges": []}
    tiny.write_tokenizer(
        tiny.decoder(tmp_path), template=tiny.TEMPLATE, model=model, pre_tokenizer=None
    )
    return tmp_path


def contents(data, folder, **options):
    dataset = regrad.open_dataset(data, folder, **options)
    return dataset.classes, {name: array.tolist() for name, array in dataset.read().items()}


FILES = {
    "windows.jsonl": ("\ufeff" + LINES.replace("\n", "\r\n\r\n")).encode(),
    "utf16.jsonl": LINES.encode("utf-16"),
    "packed.jsonl.gz": gzip.compress(LINES.strip().encode()),
    "list.json": json.dumps(ROWS, indent=2).encode(),
    "plain.csv": table().encode(),
    "excel.csv": ("\ufeffsep=;\n" + table(";")).replace("\n", "\r\n").encode(),
    "tabs.tsv": table("\t").encode("utf-16"),
    "titled.csv": (
        "Reviews, by day\n\n" + table().replace("text,label", "Text,LABEL") + ",,\n"
    ).encode(),
    "joined.csv": (table(rows=ROWS[:1]) + table(rows=ROWS[1:])).encode(),
    "typed.csv": b'id, text, label\n1, "red, ""one""\ntwo; blue", \xc3\xa9\n'
    b"2, # green | cat, b\n3, None, b",
}


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(folder, name):
    (folder / name).write_bytes(FILES[name])
    assert contents(folder / name, folder) == contents(
        write_lines(folder / "clean.jsonl", ROWS), folder
    )


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [chat("red", "one"), chat("a", "b", "c", "d")],
        [{"prompt": "red ", "completion": " one"}],
    ],
)
def test_data_in_memory_parquet_and_cells(folder, rows):
    want = contents(write_lines(folder / "clean.jsonl", rows), folder)
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    pd.DataFrame(rows).to_parquet(folder / "rows.parquet")
    cells = [
        {k: json.dumps(v) if isinstance(v, list) else v for k, v in row.items()} for row in rows
    ]
    (folder / "rows.csv").write_text(table(rows=cells), "utf-8")
    files = [folder / "rows.parquet", folder / "rows.csv"]
    for data in [
        rows,
        columns,
        pd.DataFrame(rows),
        pl.DataFrame(rows),
        pd.read_parquet(files[0]),
        *files,
    ]:
        assert contents(data, folder) == want


def test_parquet_is_read_in_parts(folder):
    rows = [{"text": "red", "label": f"c{i // 1000}"} for i in range(2500)]
    pd.DataFrame(rows).to_parquet(folder / "rows.parquet")
    assert contents(folder / "rows.parquet", folder)[1]["target"] == [
        i // 1000 for i in range(2500)
    ]
    rows[2400]["text"] = None
    pd.DataFrame(rows).to_parquet(folder / "rows.parquet")
    with pytest.raises(regrad.Error, match=r"rows\.parquet': row 2400: its 'text' is empty"):
        contents(folder / "rows.parquet", folder)


def test_columns_of_other_names_or_of_none(folder):
    want = contents(ROWS, folder)
    (folder / "other.csv").write_text(table().replace("text,label", "review,mood"), "utf-8")
    (folder / "bare.csv").write_text(table().partition("\n")[2], "cp1252")
    assert contents(folder / "other.csv", folder, columns="review", target="mood") == want
    assert (
        contents(
            folder / "bare.csv", folder, columns="2", target="3", header=False, encoding="cp1252"
        )
        == want
    )


def test_one_column_needs_no_quotes_for_its_commas(folder):
    (folder / "one.csv").write_text('text\nred, one\n"two, blue"\n')
    assert contents(folder / "one.csv", folder) == contents(["red, one", "two, blue"], folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"text,label\nred,a\nred, one,b\n", "line 3: it has 3 cells.*put quotes"),
        (b"text,label\nred,a\nblue\n", "line 3: its label is empty"),
        (b"text,label\nred,a\nr\xe9d,b\n", "line 3.*UTF-8"),
        (b"text,label\n", "no rows"),
        (b"text,label\nred,a\nblue,a\n", "all rows have the label 'a'"),
    ],
)
def test_a_bad_table_is_refused(folder, text, message):
    (folder / "bad.csv").write_bytes(text)
    with pytest.raises(regrad.Error, match=rf"bad\.csv'.*{message}"):
        contents(folder / "bad.csv", folder)


def test_a_table_of_token_ids_is_still_numbers(tmp_path, parse_model):
    graph = """g (int64[N, 3] ids) => (float[N, 2] y) {
        x = Gather(w, ids) y = ReduceMean<axes = [1], keepdims = 0>(x) }"""
    tiny.encoder(tmp_path, parse_model(graph, w=tiny.normal(9, 2)))
    (tmp_path / "ids.csv").write_text("a,b,c,label\n1,2,3,no\n4,5,6,yes\n")
    assert contents(tmp_path / "ids.csv", tmp_path)[1]["ids"] == [[1, 2, 3], [4, 5, 6]]
