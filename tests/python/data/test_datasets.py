"""Datasets of arrays and tables, against NumPy and the csv module."""

import csv
import gzip
import io
import unicodedata

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import parse
from support.safetensors_file import safetensors


def model_of(x, classes=3, dtype="float"):
    return parse(
        f"""g ({dtype}[{x}] x) => (float[N, {classes}] y) {{
          rows = Shape<end = 1>(x)  shape = Concat<axis = 0>(rows, classes)
          y = ConstantOfShape(shape) }}""",
        classes=np.array([classes]),
    )


def write_safetensors(path, **arrays):
    path.write_bytes(safetensors(arrays, by="a test"))


PIXELS = np.arange(5 * 6, dtype=np.uint8).reshape(5, 2, 3)
LABELS = np.array([2, 0, 1, 1, 0], np.int32)
WRITERS = {
    "npz": np.savez,
    "compressed": np.savez_compressed,
    "fortran": lambda path, a, b: np.savez(path, a=np.asfortranarray(a).astype(">i2"), b=b),
    "safetensors": write_safetensors,
    "words": lambda path, a, b: np.savez(path, a=a, b=np.array(["ant", "Bee", "élan"])[b]),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_rows_of_arrays_fit_the_model(tmp_path, writer):
    WRITERS[writer](tmp_path / "d.npz", a=PIXELS, b=LABELS)
    data = regrad.open_dataset(tmp_path / "d.npz", model_of("N, 1, 2, 3"), scale=0.5)
    rows = data.read([4, 0, 4])
    assert_array_equal(rows["x"], PIXELS[[4, 0, 4], None] * np.float32(0.5), strict=True)
    assert_array_equal(rows["target"], LABELS[[4, 0, 4]].astype(np.int64), strict=True)
    assert data.classes == (["ant", "Bee", "élan"] if writer == "words" else [])
    with pytest.raises(regrad.Error, match="no row 5"):
        data.read([5])


def test_what_inflates_past_memory_goes_to_a_file(tmp_path, monkeypatch):
    rows = np.zeros((70, 2**20), np.uint8)
    rows[:, -1] = np.arange(70)
    np.savez_compressed(tmp_path / "d.npz", x=rows)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert_array_equal(regrad.open_dataset(tmp_path / "d.npz").read([69, 3])["x"], rows[[69, 3]])
    assert [path.name for path in tmp_path.iterdir()] == ["d.npz"]
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(regrad.Error, match=r"absent.*TMPDIR"):
        regrad.open_dataset(tmp_path / "d.npz")


def test_every_truncation_of_safetensors_is_refused(tmp_path):
    write_safetensors(tmp_path / "whole", a=PIXELS, b=LABELS)
    assert_array_equal(regrad.read_arrays(tmp_path / "whole")["b"], LABELS, strict=True)
    whole = (tmp_path / "whole").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(regrad.Error, match="cut"):
            regrad.read_arrays(tmp_path / "cut")


HEADER = ["width", "mass", "Species"]
ROWS = [[1.5, 1200.25, "gull"], [-0.25, 3, "sea hawk"], [2, 1e-3, "gull"], [4.125, 7, "éider"]]


def table(rows=(HEADER, *ROWS), cell=str, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def with_commas(value):
    if isinstance(value, str):
        return value
    return f"{value:,}".translate({ord("."): ",", ord(","): "."})


@pytest.fixture
def open_table(tmp_path):
    def open_contents(contents, model=None, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return regrad.open_dataset(path, model, **options)

    return open_contents


SAVED_AS = {
    "clean": table(),
    "gzip": gzip.compress(table().encode()),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "spaces": table(delimiter=" "),
    "decimal commas": table(cell=with_commas, delimiter=";"),
    "quoted decimal commas": table(cell=with_commas),
    "thousands": table(cell=lambda v: v if isinstance(v, str) else f"{v:+,}"),
    "stated separator": "sep=~\n" + table(delimiter="~"),
    "utf-8 mark": table().encode("utf-8-sig"),
    "utf-16": table(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "old mac": table(lineterminator="\r").rstrip(),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "title": 'Birds, seen in 2024\n"by ""us""\nall"\n\n' + table(),
    "padded title": table([["Birds", "", ""], ["", "", ""], HEADER, *ROWS], delimiter=";"),
    "empty rows": table().replace("\n", "\n\n,,\n \n"),
    "stray spaces": table(cell=lambda v: f" {v}\u00a0 "),
    "letter case": table([HEADER, *ROWS[:2], [2, 1e-3, "GULL"], [4.125, 7, "Éider"]]).upper(),
    "combining accents": table([HEADER, *ROWS[:3], [4.125, 7, "E\u0301ider"]]),
    "label first": table([[row[2], *row[:2]] for row in [HEADER, *ROWS]]),
    "empty columns": table([["", *row, "", ""] for row in [HEADER, *ROWS]]),
    "pandas index": table([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "joined files": table([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "comments": "# " + table() + "# the end\n",
    "no header": table(ROWS),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it(open_table, form):
    data = open_table(SAVED_AS[form], model_of("N, 2"))
    assert_array_equal(data.read()["x"], np.float32([row[:2] for row in ROWS]), strict=True)
    assert_array_equal(data.read()["target"], np.int64([0, 1, 0, 2]), strict=True)
    classes = [unicodedata.normalize("NFC", word.lower()) for word in data.classes]
    assert classes == ["gull", "sea hawk", "éider"]


def test_case_and_accents_are_ignored_in_any_alphabet(open_table):
    words = ["žluťoučký", "tiếng việt", "йогурт", "ἄνθος", "ｗｉｄｅ", "ⰰⰱ", "𐐨𐐩", "がぎ", "한글"]  # noqa: RUF001
    words = sorted([*words, "maße", "masse"])
    upper = [word.replace("ß", "ẞ").upper() for word in words]
    apart = [unicodedata.normalize("NFD", word) for word in upper]
    data = open_table(table([["x", "label"], *([0, word] for word in words + upper + apart)]))
    assert data.read()["target"].tolist() == 3 * list(range(len(words)))


def test_labels_that_are_not_utf_8_stay_apart(open_table):
    rows = [["x", "label"], [0, "café"], [0, "CAFé"], [0, "cafè"]]
    data = open_table(table(rows).encode("latin-1"), encoding="latin1")
    assert data.read()["target"].tolist() == [1, 1, 0]


def test_an_accent_may_be_a_character_of_its_own(open_table):
    letters = [chr(code) for code in range(0xE0, 0x100)]
    apart = [unicodedata.normalize("NFD", letter) for letter in letters]
    data = open_table(table([["x", "label"], *([0, word] for word in letters + apart)]))
    assert data.read()["target"].tolist() == 2 * list(range(32))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("a,b,label\n1,2,0\n\n3,,1\n", r"line 4, column 2 \('b'\): the cell is empty"),
        ("a,b,label\n1,2,0\n3,4\n", r"line 3, column 3 \('label'\): the cell is empty"),
        ("a,b,label\n1,n/a,0\n3,4,1\n", "line 2, column 2.*'n/a' is not a number"),
        ("a,note,label\n1,seen,0\n3,new,1\n", "column 2.*'seen' is not a number.*ignore="),
        ("a,b,label\n1,2,0\nnan,4,1\n", "line 3, column 1.*'nan' is not a number"),
        ("a,b,label\n1,2,0\n1e99,4,1\n", "line 3, column 1.*too large"),
        ("a,b,label\n1,2,0\n3,4,1\n5,5,6,1\n", "line 4, column 4.*decimal comma"),
        ("a;b;label\n1,234;2;0\n3;4;1\n", "line 2, column 1.*'1,234'.*decimal="),
        ("a;b;label\n1,5;2;0\n3;4.5;1\n", "line 3, column 2.*decimal mark"),
        ("1,x,0\n3,4,1\n5,6,1\n", "line 1, column 2.*header or a row"),
        ("1,,0\n3,4,1\n5,6,1\n", "line 1, column 2: the cell is empty"),
        ('a,b,label\n1,"2,0\n3,4,1\n', "line 2, column 2: the quote is never closed"),
        ("a,b,label\n1,2,0\n3,4,3\n", "line 3, column 3.*classes are 0 to 2"),
        ("a,b,label\n1,2,0\n3,4,1.5\n", "line 3, column 3.*whole number"),
        ("a,b,label\n1,2,w\n3,4,x\n1,2,y\n3,4,z\n", "4 classes.*--classes 4"),
        ("id,a,b,label\n1,2,3,0\n", r"\[N, 2\], but 3 columns.*'id', 'a', 'b'"),
        ("a,b,label\n", "no rows"),
    ],
)
def test_a_fault_in_a_table_is_placed(open_table, contents, message):
    with pytest.raises(regrad.Error, match=rf"t\.csv.*{message}"):
        open_table(contents, model_of("N, 2"))


def test_options_settle_what_a_table_leaves_open(open_table):
    text = "kind;id;b;a\n2;7;1,234;5\n1;8;6;0\n"
    options = {"target": "KIND", "classes": ["2", "1"], "decimal": ","}
    rows = open_table(text, columns=["a", "b"], **options).read()
    assert_array_equal(rows["x"], np.float32([[5, 1.234], [0, 6]]))
    assert_array_equal(rows["target"], [0, 1])
    assert open_table(text, ignore="id", **options).columns == ["b", "a"]
    assert len(open_table("0,1,2\n3,4,5\n", header=False)) == 2


def test_columns_feed_several_inputs_and_amounts(open_table):
    model = parse("g (float[N, 2] a, int64[N] b) => (float[N, 2] y) { y = Neg(a) }")
    rows = open_table("b,a_0,a_1,target0,target1\n16777217,1,2,3,4\n", model).read()
    assert_array_equal(rows["a"], np.float32([[1, 2]]), strict=True)
    assert_array_equal(rows["b"], np.int64([16777217]), strict=True)
    assert_array_equal(rows["target"], np.float32([[3, 4]]), strict=True)
