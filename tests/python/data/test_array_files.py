"""The readers and writers of array files, against NumPy, gzip and zipfile."""

import gzip
import io
import struct
import zipfile

import numpy as np
import onnx
import pytest

import regrad

NUMERIC = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
IDX_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def sample(dtype, shape=(2, 3, 4)):
    values = np.random.default_rng(0).integers(0, 100, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * (values + 1)
    return np.asarray(values % 2 if dtype == "?" else values).astype(dtype)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_with_header(header, elements=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + elements


def idx(array):
    magic = bytes([0, 0, IDX_CODES[array.dtype.str[1:]], array.ndim])
    sizes = struct.pack(f">{array.ndim}I", *array.shape)
    return magic + sizes + array.astype(array.dtype.newbyteorder(">")).tobytes()


def archive(members, method=zipfile.ZIP_STORED, comment=b""):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as writer:
        writer.comment = comment
        for name, contents in members.items():
            writer.writestr(name, contents)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read_bytes(contents, reader=regrad.read_array):
        (tmp_path / "data.bin").write_bytes(contents)
        return reader(tmp_path / "data.bin")

    return read_bytes


def assert_same(got, want):
    np.testing.assert_array_equal(got, want.astype(want.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("dtype", NUMERIC)
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("layout", "CF")
def test_npy_types_and_layouts(read, dtype, byte_order, layout):
    array = sample(dtype).astype(np.dtype(dtype).newbyteorder(byte_order), order=layout)
    assert_same(read(npy(array)), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0, 2)])
def test_npy_versions_and_shapes(read, version, shape):
    assert_same(read(npy(sample("f4", shape), version)), sample("f4", shape))


@pytest.mark.parametrize("dtype", ["<U9", ">U9", "S9"])
@pytest.mark.parametrize("layout", "CF")
def test_npy_strings(read, dtype, layout):
    words = [["cat", ""], ["a b" if dtype == "S9" else "größe", "123456789"]]
    assert read(npy(np.array(words, dtype, order=layout))).tolist() == words


def test_npy_header_as_other_writers_spell_it(read):
    header = '{"shape":(1L,2L),"fortran_order":False,"descr":"u1"}'
    assert_same(read(npy_with_header(header, b"\1\2")), np.array([[1, 2]], np.uint8))


@pytest.mark.parametrize("dtype", IDX_CODES)
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_idx(read, dtype, wrap):
    assert_same(read(wrap(idx(sample(dtype)))), sample(dtype))


def test_gzip_of_several_members_and_padding(read):
    array = sample("f8", (300, 300))
    whole = npy(array)
    assert_same(read(gzip.compress(whole[:99]) + gzip.compress(whole[99:]) + bytes(7)), array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_npz(read, save, wrap):
    arrays = {"x": sample("f4"), "a/größe": sample("i8", ()), "empty": sample("u1", (0, 2))}
    file = io.BytesIO()
    save(file, **arrays)
    got = read(wrap(file.getvalue()), regrad.read_arrays)
    assert got.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same(got[name], array)


def test_zip64_records_a_comment_and_clutter(read, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)  # as if all sizes and offsets passed 4 GB
    members = {"folder/": b"", "__MACOSX/._x.npy": b"\0\5", "x.npy": npy(sample("f4"))}
    contents = archive(members, zipfile.ZIP_DEFLATED, comment=b"a comment")
    assert b"PK\6\6" in contents
    assert_same(read(contents), sample("f4"))


def test_a_lone_array_is_named_by_its_file(tmp_path):
    (tmp_path / "pixels.npy.gz").write_bytes(gzip.compress(npy(sample("u1"))))
    assert list(regrad.read_arrays(tmp_path / "pixels.npy.gz")) == ["pixels"]


HUGE = "{'descr': '<f8', 'fortran_order': False, 'shape': (100000, 100000, 100)}"
REFUSED = {
    "object array": npy(np.array([None])),
    "structured array": npy(np.zeros(2, [("a", "f4")])),
    "dates": npy(np.zeros(2, "M8[s]")),
    "raw bytes": npy(np.zeros(2, "V2")),
    "version 9.0": b"\x93NUMPY\x09\0" + bytes(20),
    "lacks one of": npy_with_header("{'descr': '<f4'}"),
    "size of an axis": npy_with_header(HUGE.replace("100)", "-1)")),
    "promises float64.*8000000000000 bytes, but 0 follow": npy_with_header(HUGE),
    "promises uint8.*truncated": gzip.compress(b"\0\0\x08\2" + struct.pack(">II", 2**31, 2**15)),
    r"more than 2\^48": b"\0\0\x08\3" + b"\xff" * 12,
    "20 axes": b"\0\0\x08\x14" + struct.pack(">I", 1) * 20 + b"\0",
    "more than one array": npy(sample("f4")) * 2,
    "stray bytes": gzip.compress(npy(sample("f4"))) + b"more",
    "empty.*npy, npz, safetensors and IDX": b"",
    "CSV.*npy, npz, safetensors and IDX": b"a,b\r\n1,2\r\n",
    "text.*npy, npz, safetensors and IDX": "a;b\n1;2\n".encode("utf-16"),
    "not known.*npy, npz, safetensors and IDX": b"\x89HDF\r\n\x1a\n\0\0",
    "it is an image": b"\x89PNG\r\n\x1a\n\0\0",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "'data.pkl': it is not an npy": archive({"data.pkl": b"\x80\2"}),
    "zip method 12": archive({"x.npy": npy(sample("f4"))}, zipfile.ZIP_BZIP2),
    "two arrays are named 'x'": archive(dict.fromkeys(["x", "x.npy"], npy(sample("f4")))),
    "holds 'a', 'b'": archive(dict.fromkeys(["a.npy", "b.npy"], npy(sample("f4")))),
    "holds none": archive({}),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals_name_the_file_and_the_reason(read, reason):
    with pytest.raises(regrad.Error, match=f"data.bin.*{reason}"):
        read(REFUSED[reason])


def test_a_missing_file(tmp_path):
    with pytest.raises(regrad.Error, match=r"absent\.npy"):
        regrad.read_array(tmp_path / "absent.npy")


SMALL = sample("i2", (2, 3))
CHECKSUMMED = {
    "gzip": gzip.compress(npy(SMALL)),
    "stored": archive({"x.npy": npy(SMALL)}),
    "deflated": archive({"x.npy": npy(SMALL)}, zipfile.ZIP_DEFLATED),
}
FORMATS = CHECKSUMMED | {"npy": npy(SMALL), "idx": idx(SMALL)}


@pytest.mark.parametrize("name", FORMATS)
def test_every_truncation_is_refused(read, name):
    for length in range(len(FORMATS[name])):
        with pytest.raises(regrad.Error, match=r"data\.bin"):
            read(FORMATS[name][:length])


@pytest.mark.parametrize("name", CHECKSUMMED)
def test_no_damaged_byte_gives_other_values(read, name):
    refused = 0
    for position in range(len(CHECKSUMMED[name])):
        damaged = bytearray(CHECKSUMMED[name])
        damaged[position] ^= 0xFF
        try:
            assert_same(read(damaged), SMALL)
        except regrad.Error:
            refused += 1
    assert refused > len(CHECKSUMMED[name]) / 2


def save_identity(path, arrays):
    """A model that returns each array, of any shape, as "<name>/out"."""
    nodes, inputs, outputs = [], [], []
    for name, array in arrays.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        nodes.append(onnx.helper.make_node("Identity", [name], [f"{name}/out"]))
        inputs.append(onnx.helper.make_tensor_value_info(name, code, None))
        outputs.append(onnx.helper.make_tensor_value_info(f"{name}/out", code, None))
    graph = onnx.helper.make_graph(nodes, "g", inputs, outputs)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), path)


def test_numpy_reads_the_npz_that_the_command_writes(command, tmp_path):
    arrays = {np.dtype(code).name: sample(code) for code in NUMERIC if code[0] != "c"}
    arrays |= {"scalar": sample("f4", ()), "größe": sample("f4", (0, 2))}
    save_identity(tmp_path / "m.onnx", arrays)
    np.savez(tmp_path / "in.npz", **arrays)
    command("run", "m.onnx", "--input", "in.npz", "--output", "out.npz")
    with zipfile.ZipFile(tmp_path / "out.npz") as written:
        assert written.testzip() is None
    for got in (np.load(tmp_path / "out.npz"), regrad.read_arrays(tmp_path / "out.npz")):
        for name, array in arrays.items():
            assert_same(got[f"{name}/out"], array)


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4)])
def test_numpy_reads_the_npy_that_the_command_writes(command, tmp_path, shape):
    save_identity(tmp_path / "m.onnx", {"x": sample("f4")})
    np.save(tmp_path / "x.npy", sample("f4", shape))
    command("run", "m.onnx", "--input", "x.npy", "--output", "y.npy")
    assert_same(np.load(tmp_path / "y.npy"), sample("f4", shape))


@pytest.mark.parametrize(
    ("dtype", "held", "refused"),
    [
        ("u1", [0, 255], [-1, 256, 0.5, np.nan]),
        ("i1", [-128.0, 127.0], [-129, 128.0]),
        ("i8", [-(2.0**63), 2.0**62], [2.0**63, np.uint64(2**63), np.inf]),
        ("u8", [0, 2**63 - 1], [-1, 2.0**64]),
        ("?", [0.0, 1.0], [2, -1]),
    ],
)
def test_conversion_to_integers_is_exact_or_refused(command, tmp_path, dtype, held, refused):
    save_identity(tmp_path / "m.onnx", {"x": sample(dtype)})
    np.save(tmp_path / "x.npy", held)
    command("run", "m.onnx", "--input", "x.npy", "--output", "y.npy")
    assert_same(np.load(tmp_path / "y.npy"), np.array(held).astype(dtype))
    for value in refused:
        np.save(tmp_path / "x.npy", value)
        assert "cannot hold" in command("run", "m.onnx", "--input", "x.npy", status=1).stderr
