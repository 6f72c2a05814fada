"""Which lines of a table are rows, and what its cells and columns mean to a model."""

import sys

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import floats, normal, parse, parse_importing, run_onnxruntime


def linear(features, outputs, dtype="float"):
    return parse(
        f"""g ({dtype}[N, {features}] x) => (float[N, {outputs}] y) {{
          real = Cast<to = 1>(x)  y = MatMul(real, w) }}""",
        w=normal(features, outputs),
    )


@pytest.fixture
def open_csv(tmp_path):
    def open_contents(contents, model=None, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return regrad.open_dataset(path, model, **options)

    return open_contents


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("400,410,class\n1,2,a\n3,4,b\n", {}),
        ("400,410,kind\n1,2,a\n3,4,b\n", {"target": "kind"}),
        ("a,,kind\n1,2,a\n3,4,b\n", {"header": True}),
        ("Spectra,2024\n400,410,420\n1,2,0\n3,4,1\n", {"header": True}),
        ("1,2,0\n1,2,0\n3,4,1\n", {"header": True}),
        ("1,2,target\n3,4,target\n", {}),
        ("Birds\n# by us, 2024\n1,2,a\n3,4,b\n", {}),
        ("1,2,a,\n3,4,b,seen\n", {"ignore": "4", "header": False}),
        ("id,a,b,label,note\n#1,1,2,0,\n#2,3,4,1\n", {"ignore": ["id", "note"]}),
        ("id,a,b,label,note\n# 1,1,2,0,\n#N/A,3,4,1,\n", {"ignore": ["id", "note"]}),
        ("a,b,label\n#checked\n1,2,0\n# in May, 2024\n3,4,1\n# the end,,\n", {}),
    ],
)
def test_each_row_is_read_and_no_other_line(open_csv, text, options):
    assert open_csv(text, linear(2, 3), **options).read()["x"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,,cat\n2,3,dog\n4,5,cat\n", "line 1, column 2: the cell is empty"),
        (",,cat\n2,3,dog\n4,5,cat\n", "line 1, column 1: the cell is empty"),
        ("cat,,\ndog,2,3\ncat,4,5\n", "line 1, column 2: the cell is empty"),
        ("NA,NA,cat\n2,3,dog\n4,5,cat\n", "line 1, column 1: 'NA' is not a number"),
        ("NA,NA,fox\n2,3,dog\n4,5,cat\n", "header or a row"),
        ("400,410,kind\n1,2,a\n3,4,b\n", "header or a row"),
        ("2,3,kind\n1,2,a\n3,4,b\n1,4,a\n3,2,b\n", "'kind'.*header or a row"),
        ("2019,2020,2021\n3000,100,1\n10,2500,0\n", "header or a row"),
        ("a,b,label\n1,2,0\n#N/A,,1\n", "line 3, column 1.*'#N/A' is not a number"),
        ("a,b,label\n1,2,0\n#DIV/0!,4\n", "line 3, column 1.*not a number"),
    ],
)
def test_a_line_that_may_be_a_row_is_never_skipped(open_csv, text, message):
    with pytest.raises(regrad.Error, match=message):
        open_csv(text, linear(2, 3))


def test_skipped_lines_are_noted(open_csv):
    notes = open_csv("a,target\n1,0\n# more\na,target\n2,1\n").notes
    assert notes == ["line 3 is skipped as a comment or a repeated header, and 1 more after it"]


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("int64", [2**53 + 1, 1700000000123456789]),
        ("int64", [-(2**63), -(2**53) - 1]),
        ("int64", [2**63 - 1, 0]),
        ("uint64", [2**64 - 1, 7]),
    ],
)
@pytest.mark.parametrize("spelling", ["{}", "{}.00", '"{:+,}"'])
def test_integers_are_exact(open_csv, dtype, values, spelling):
    text = "a,b,label\n" + ",".join(map(spelling.format, values)) + ",0\n"
    assert open_csv(text, linear(2, 2, dtype)).read()["x"].tolist() == [values]


@pytest.mark.parametrize(
    ("dtype", "cell"),
    [
        *(("int64", cell) for cell in [2**63, -(2**63) - 1, "1.70001E+18", f"{2**53}.5"]),
        *[("uint64", -1), ("int32", 2**31), ("float16", 70000)],
    ],
)
def test_a_number_that_its_input_cannot_hold_is_refused(open_csv, dtype, cell):
    with pytest.raises(regrad.Error, match=f"line 2, column 1.*{dtype}"):
        open_csv(f"a,label\n{cell},0\n", linear(1, 2, dtype))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [("cp1252", ["café", "thé"]), ("sjis", ["ア", "ヂ"]), ("cp1255", ["א", "ב"])],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_other_encodings_must_be_named(open_csv, encoding, words, end):
    text = end.join(["a,label", "", f"1,{words[0]}", f"2,{words[1]}"])
    with pytest.raises(regrad.Error, match=r"line 3 is not valid UTF-8.*encoding="):
        open_csv(text.encode(encoding))
    assert open_csv(text.encode(encoding), encoding=encoding).classes == words
    assert open_csv(text.encode("utf-8-sig"), encoding=encoding).classes == words
    assert open_csv(text.encode("utf-16-le"), encoding="UTF-16LE").classes == words


def test_a_wrong_encoding_is_refused(open_csv):
    with pytest.raises(regrad.Error, match="line 2 is not valid ascii"):
        open_csv("a,label\n1,é\n", encoding="ascii")
    with pytest.raises(regrad.Error, match="no encoding 'morse'"):
        open_csv("a,label\n1,é\n", encoding="morse")


@pytest.mark.parametrize(
    ("text", "outputs", "features", "target"),
    [
        ("y,a,b\n0.5,1,2\n", 1, ["a", "b"], [[0.5]]),
        ("a,Y,b\n1,2,0\n", 3, ["a", "b"], [2]),
        ("y1,y2,a,b\n0.5,1.5,1,2\n", 2, ["a", "b"], [[0.5, 1.5]]),
        ("y,y_1,b\n0.5,1,2\n", 1, ["y_1", "b"], [[0.5]]),
        ("x,y,label\n0.5,1.5,2\n", 3, ["x", "y"], [2]),
        ("x,y,target\n0.5,1.5,2\n", 1, ["x", "y"], [[2]]),
    ],
)
def test_a_column_with_the_name_of_the_output(open_csv, text, outputs, features, target):
    data = open_csv(text, linear(2, outputs))
    assert (data.columns, data.read()["target"].tolist()) == (features, target)
    assert ("y" in features) == any("has an output's name" in note for note in data.notes)


def test_two_columns_that_may_be_the_target_are_refused(open_csv):
    with pytest.raises(regrad.Error, match=r"'class'.*'y'.*target="):
        open_csv("y,a,class\n0.5,1,2\n", linear(2, 1))


def test_each_input_takes_its_own_column(open_csv):
    model = parse(
        """g (float[N, 1] x1, float[N, 1] x10, float[N, 1] fare__usd_) => (float[N, 1] y) {
          y = Sum(x1, x10, fare__usd_) }"""
    )
    rows = open_csv("risk,x10,Fare (USD),x1\n1,2,3,4\n", model).read()
    got = {name: array.item() for name, array in rows.items()}
    assert got == {"target": 1, "x10": 2, "fare__usd_": 3, "x1": 4}
    with pytest.raises(regrad.Error, match=r"'risk', 'id'.*target="):
        open_csv("risk,x10,Fare (USD),x1,id\n1,2,3,4,7\n", model)


def pipeline():
    """As skl2onnx writes one: the columns are joined, and then picked apart again."""
    model = parse_importing(
        ["ai.onnx.ml"],
        """g (float[N, 1] bmi, int64[N, 1] visits, float[N, 1] age, string[N, 1] sex,
              string[N, 1] town, string[N, 1] job) => (float[N, 1] y) {
          both = Concat<axis = 1>(bmi, age)
          first = ai.onnx.ml.ArrayFeatureExtractor(both, zero)
          second = ai.onnx.ml.ArrayFeatureExtractor(both, one)
          a = ai.onnx.ml.Imputer<imputed_value_floats = [25.0], replaced_value_float = nan>(first)
          count = ai.onnx.ml.Imputer<imputed_value_int64s = [2], replaced_value_int64 = -1>(visits)
          b = Cast<to = 1>(count)
          words = Concat<axis = 1>(sex, town)
          s = Gather<axis = 1>(words, zero)
          t = Gather<axis = 1>(words, one)
          c = ai.onnx.ml.OneHotEncoder<cats_strings = ["F", "M"], zeros = 0>(s)
          d = ai.onnx.ml.OneHotEncoder<cats_strings = ["NA", " Oslo", "nan"], zeros = 1>(t)
          flag = ai.onnx.ml.LabelEncoder<keys_strings = ["none"], values_int64s = [1],
                                         default_int64 = 0>(job)
          absent = Cast<to = 9>(flag)
          filled = Where(absent, cook, job)
          e = ai.onnx.ml.OneHotEncoder<cats_strings = ["cook", "nurse"], zeros = 0>(filled)
          hot = Concat<axis = 2>(c, d, e)
          flat = Flatten(hot)
          all = Concat<axis = 1>(a, b, second, flat)
          y = MatMul(all, w) }""",
        zero=[0],
        one=[1],
        cook=np.array(["cook"], object),
        w=normal(10, 1),
    )
    model.opset_import[1].version = 2
    return model


PATIENTS = """risk,bmi,visits,age,sex,town,job
0.1,,9007199254740993,30,F,,nurse
2.5,20.1,,41,m,Oslo,
3.5,NA,4,52,M,NA,Cook
4.5,30.5,1,63,F,"Rio, ""RJ""\",cook
"""
FEED = {
    "bmi": floats(np.nan, 20.1, np.nan, 30.5)[:, None],
    "visits": np.int64([2**53 + 1, -1, 4, 1])[:, None],
    "age": floats(30, 41, 52, 63)[:, None],
    "sex": np.array(["F", "M", "M", "F"], object)[:, None],
    "town": np.array(["nan", " Oslo", "NA", 'Rio, "RJ"'], object)[:, None],
    "job": np.array(["nurse", "none", "cook", "cook"], object)[:, None],
    "target": floats(0.1, 2.5, 3.5, 4.5)[:, None],
}
COLUMNS = {
    "risk": floats(0.1, 2.5, 3.5, 4.5),
    "bmi": [None, 20.1, None, 30.5],
    "visits": [2**53 + 1, None, 4, 1],
    "age": [30, 41, 52, 63],
    "sex": ["F", "m", "M", "F"],
    "town": [None, "Oslo", "NA", 'Rio, "RJ"'],
    "job": ["nurse", None, "Cook", "cook"],
}


@pytest.fixture
def tables(tmp_path):
    frame = pd.DataFrame(
        COLUMNS | {"visits": pd.array(COLUMNS["visits"], "Int64")}, index=[7, 3, 5, 1]
    ).astype({"job": "category"})
    (tmp_path / "t.csv").write_text(PATIENTS)
    frame.to_parquet(tmp_path / "t.parquet")
    return {
        "csv": tmp_path / "t.csv",
        "parquet": tmp_path / "t.parquet",
        "pandas": frame,
        "polars": pl.DataFrame(COLUMNS),
        "arrow": pyarrow.table(COLUMNS),
    }


FORMS = ["csv", "parquet", "pandas", "polars", "arrow"]


@pytest.mark.parametrize("form", FORMS)
def test_words_and_gaps_feed_encoders_and_imputers(tables, form):
    data = regrad.open_dataset(tables[form], pipeline())
    rows = data.read()
    for name, array in FEED.items():
        assert_array_equal(rows[name], array, strict=True)
    assert any("does not know, such as 'Rio" in note for note in data.notes)


@pytest.mark.parametrize("form", FORMS)
def test_a_run_on_a_csv_resumes_on_the_same_table_in_any_form(tables, form, tmp_path):
    def trainer():
        return regrad.TrainingSession(pipeline(), regrad.L1("y"), regrad.AdamW(), threads=1)

    options = {"batch_size": 3, "progress": False, "checkpoint": tmp_path / "checkpoint"}
    resumed = trainer()
    with pytest.warns(UserWarning, match="the target is|does not know"):
        trainer().fit(tables["csv"], 1, validation=tables["csv"], **options)
        history = resumed.fit(tables[form], 2, validation=tables[form], resume=True, **options)
        loss = resumed.evaluate(tables[form])["loss"]
    feed = {name: array for name, array in FEED.items() if name != "target"}
    y = run_onnxruntime(onnx.load_from_string(resumed.model().to_bytes()), feed)["y"]
    assert_allclose([loss, history[-1]["val_loss"]], np.abs(y - FEED["target"]).mean(), rtol=1e-5)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2,3,,F,Oslo,cook", "'age'.*the cell is empty, and the model has no imputer"),
        ("1,2,3,NA,F,Oslo,cook", "'age'.*not a number"),
        ("1,2,3,4,,Oslo,cook", "'sex'.*the cell is empty"),
        ("1,2,3,4,X,Oslo,cook", "'sex'.*'X' is none of the model's categories, 'F', 'M'"),
        ("1,two,3,4,F,Oslo,cook", "'bmi'.*not a number"),
        (",2,3,4,F,Oslo,cook", "'risk'.*the cell is empty"),
    ],
)
def test_what_the_model_does_not_handle_is_an_error(open_csv, row, message):
    with pytest.raises(regrad.Error, match=f"line 6.*{message}"):
        open_csv(PATIENTS + row, pipeline())


def test_a_row_of_gaps_is_a_row_where_all_are_imputed(open_csv):
    one = floats(1)
    model = parse("g (float[N, 2] x) => (float[N, 2] y) { n = IsNaN(x) y = Where(n, w, x) }", w=one)
    rows = open_csv("a,b\n1,2\n\n,\n3,4\n", model, target_input=None).read()
    assert_array_equal(rows["x"], [[1, 2], [np.nan, np.nan], [3, 4]])


def test_a_table_of_words_alone(open_csv):
    model = parse("g (string[N, 1] x) => (float[N, 2] y) { y = Identity(w) }", w=normal(1, 2))
    for header in ["", "text,kind\n"]:
        rows = open_csv(header + "hi,ham\nwin,spam\nok,ham\nhi,spam\n", model).read()
        assert rows["target"].tolist() == [0, 1, 0, 1]


def test_no_row_of_a_frame_is_skipped():
    frame = pd.DataFrame({"id": ["# note", "id"], "a": [1, 2], "label": [0, 1]})
    assert len(regrad.open_dataset(frame, ignore="id")) == 2
    assert regrad.open_dataset(pd.DataFrame(np.eye(3))).columns == ["0", "1"]
    with pytest.raises(regrad.Error, match=r"data frame: row 1, column 1 \('a'\).*is empty"):
        regrad.open_dataset(pl.DataFrame({"a": [1.0, None], "label": [0, None]}))
    with pytest.raises(regrad.Error, match="no rows"):
        regrad.open_dataset(frame[:0], ignore="id", target="label")


def test_parquet_that_cannot_be_read(tables, monkeypatch):
    tables["parquet"].write_bytes(b"PAR1" + bytes(20) + b"PAR1")
    with pytest.raises(regrad.Error, match=r"cannot read.*t\.parquet"):
        regrad.open_dataset(tables["parquet"])
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(regrad.Error, match="pip install pyarrow"):
        regrad.open_dataset(tables["parquet"])


def test_a_label_that_the_loss_ignores_may_be_no_class(classifier, tmp_path):
    rows = "a,b,c,d,label\n1,0,0,0,0\n0,1,0,0,2\n"
    (tmp_path / "known.csv").write_text(rows)
    (tmp_path / "all.csv").write_text(rows + "0,0,1,0,255\n")
    trainer = regrad.TrainingSession(classifier, regrad.CrossEntropy("y", ignore_index=255))
    known = trainer.evaluate(tmp_path / "known.csv")
    assert trainer.evaluate(tmp_path / "all.csv") == pytest.approx(known)
    with pytest.raises(regrad.Error, match="the label is 255"):
        regrad.open_dataset(tmp_path / "all.csv", classifier)
