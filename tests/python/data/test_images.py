"""How images are decoded, resized and augmented, against Pillow."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import regrad
from support.graphs import parse
from support.images import folder_of, model_of, photo

ENCODINGS = [
    *(("png", mode) for mode in ["RGB", "RGBA", "L", "LA", "P", "1"]),
    *(("bmp", mode) for mode in ["RGB", "RGBA", "L", "P", "1"]),
    *(("ppm", mode) for mode in ["RGB", "L", "1"]),
    *((ending, mode) for ending in ["jpg", "tiff", "jp2"] for mode in ["RGB", "L"]),
    ("jpg", "CMYK"),
    ("webp", "RGB"),
]


@pytest.mark.parametrize(("ending", "mode"), ENCODINGS)
def test_images_decode_as_in_pillow_and_damaged_ones_are_named(tmp_path, ending, mode):
    path = folder_of(tmp_path, {f"a/1.{ending}": photo().convert(mode)}) / f"a/1.{ending}"
    for channels, shown in [(3, "RGB"), (1, "L")]:
        data = regrad.open_dataset(tmp_path, model_of(f"N, H, W, {channels}", dtype="uint8"))
        with Image.open(path) as image:
            want = np.atleast_3d(image.convert("RGB").convert(shown))
        assert_array_equal(data.read()["x"][0], want, strict=True)
    whole = path.read_bytes()
    for length in (0, 20, len(whole) // 2, 3 * len(whole) // 4):
        path.write_bytes(whole[:length])
        with pytest.raises(regrad.Error, match=rf"a/1\.{ending}"):
            data.read()


@pytest.mark.parametrize(("size", "resize"), [(8, None), (45, None), (8, 10)])
def test_images_are_resized_and_normalised_as_in_pillow(tmp_path, size, resize):
    images = {"Cat/x/1.png": photo(), "ant/1.PNG": photo(40, 20, seed=1)}
    folder_of(tmp_path, images)
    (tmp_path / "ant/._1.png").write_text("what macOS leaves")
    mean, std = np.array([0.4, 0.5, 0.6]), np.array([1, 2, 4])
    model = model_of(f"N, 3, {size}, {size}", 2)
    data = regrad.open_dataset(tmp_path, model, resize=resize, mean=mean, std=std)
    rows = data.read()
    assert (data.classes, list(rows["target"])) == (["ant", "Cat"], [1, 0])
    for got, image in zip(rows["x"], images.values(), strict=True):
        side = min(image.size) * size / (resize or size)
        left, top = (np.array(image.size) - side) / 2
        box = (left, top, left + side, top + side) if resize else None
        planes = [p.convert("F").resize((size, size), Image.BILINEAR, box) for p in image.split()]
        want = (np.stack(planes, axis=-1) / 255 - mean) / std
        assert_allclose(got, want.transpose(2, 0, 1), atol=1e-6)


def test_the_seed_alone_decides_crops_and_flips(tmp_path):
    ramp = Image.fromarray(np.tile(np.arange(0, 200, 5, dtype=np.uint8), (40, 1)))
    data = regrad.open_dataset(
        folder_of(tmp_path, {"a/1.png": ramp}), crop=0.25, flip=True, scale=1
    )
    assert_array_equal(data.read()["x"][0, 0], ramp)
    assert_array_equal(data.read(seed=3)["x"], data.read(seed=3)["x"])
    lines = np.array([data.read(seed=seed)["x"][0, 0, 0] for seed in range(100)])
    rises = (lines[:, -1] - lines[:, 0]) / 195
    assert 30 < np.sum(rises < 0) < 70
    assert (
        np.sqrt(0.25 * 3 / 4) - 0.02 < np.abs(rises).min() < 0.6 < np.abs(rises).max() <= 1 + 1e-6
    )


def pixels_of(folder, channels=3, dtype="uint8", **options):
    model = model_of(f"N, H, W, {channels}", dtype=dtype)
    return regrad.open_dataset(folder, model, **options).read()["x"][0]


def file_of(root, name, contents):
    (root / "a").mkdir(exist_ok=True)
    (root / "a" / name).write_bytes(contents)
    return root


def exif_of(orientation, order=">"):
    exif = Image.Exif()
    exif.endian = order
    exif[0x010F], exif[0x0112] = "a camera", orientation
    return exif.tobytes()


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png_of(samples, before=b"", after=b""):
    """Pillow writes no colour of 16 bits, and no EXIF after the pixels."""
    height, width, channels = samples.shape
    kind = [0, 4, 2, 6][channels - 1]
    header = struct.pack(">IIBB3x", width, height, 8 * samples.itemsize, kind)
    rows = b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in samples)
    body = chunk(b"IHDR", header) + before + chunk(b"IDAT", zlib.compress(rows)) + after
    return b"\x89PNG\r\n\x1a\n" + body + chunk(b"IEND", b"")


def tiff_of(samples, order="<", planar=False, tiled=False, extra=None):
    """Of 16 bits, in strips of 3 rows or in tiles of 16 by 16, which Pillow does not write."""
    height, width, channels = samples.shape
    down, across = (16, 16) if tiled else (3, width)
    if tiled:
        samples = np.pad(samples, [(0, -height % 16), (0, -width % 16), (0, 0)])
    blocks = [
        plane[y : y + down, x : x + across].astype(order + "u2").tobytes()
        for plane in (np.moveaxis(samples, 2, 0) if planar else [samples])
        for y in range(0, height, down)
        for x in range(0, width, across)
    ]
    sizes = [len(block) for block in blocks]
    starts = np.cumsum([8, *sizes[:-1]]).tolist()
    tags = {256: [width], 257: [height], 258: [16], 262: [2], 277: [channels], 284: [1 + planar]}
    tags |= {322: [16], 323: [16]} if tiled else {278: [3]}
    tags |= {324: starts, 325: sizes} if tiled else {273: starts, 279: sizes}
    tags |= {} if extra is None else {338: [extra]}
    body, entries = b"".join(blocks), b""
    for tag, values in sorted(tags.items()):
        value = values[0] if len(values) == 1 else 8 + len(body)
        entries += struct.pack(order + "HHII", tag, 4, len(values), value)
        body += struct.pack(f"{order}{len(values)}I", *values)
    start = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(body))
    return start + body + struct.pack(order + "H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("ending", "mode", "order"),
    [
        ("jpg", "RGB", "<"),
        ("jpg", "CMYK", ">"),
        ("png", "P", ">"),
        ("webp", "RGB", "<"),
        ("tiff", "RGB", "<"),
        ("tiff", "CMYK", "<"),
    ],
)
def test_exif_orientation_is_applied(tmp_path, ending, mode, order, orientation):
    images = {f"a/1.{ending}": photo().convert(mode)}
    folder_of(tmp_path, images, exif=exif_of(orientation, order))
    with (tmp_path / f"a/1.{ending}").open("rb") as file:
        want = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    assert_array_equal(pixels_of(tmp_path), np.asarray(want), strict=True)


def test_exif_after_the_pixels_and_in_jpeg_2000(tmp_path):
    pixels, exif = np.asarray(photo()), exif_of(6)[6:]
    file_of(tmp_path, "1.png", png_of(pixels, after=chunk(b"eXIf", exif)))
    folder_of(tmp_path, {"a/2.jp2": photo()})
    with (tmp_path / "a/2.jp2").open("ab") as file:
        file.write(struct.pack(">I", 24 + len(exif)) + b"uuidJpgTiffExif->JP2" + exif)
    rows = regrad.open_dataset(tmp_path, model_of("N, H, W, 3", dtype="uint8")).read()["x"]
    assert_array_equal(rows, [np.rot90(pixels, -1)] * 2)


def test_damaged_exif_turns_nothing(tmp_path):
    pixels, exif = np.asarray(photo()), exif_of(6)[6:]
    for damaged in [exif_of(0), exif_of(9), *(exif[:length] for length in range(32))]:
        file_of(tmp_path, "1.png", png_of(pixels, after=chunk(b"eXIf", damaged)))
        assert_array_equal(pixels_of(tmp_path), pixels)


def few_greys():
    return photo().convert("L").point(lambda value: value // 64 * 64)


TRANSPARENT = [
    *((ending, photo(channels=4), {}) for ending in ["png", "webp", "tiff", "jp2"]),
    *((ending, photo(channels=2), {}) for ending in ["png", "tiff", "jp2"]),
    ("png", photo().quantize(16), {"transparency": bytes(range(0, 240, 20))}),
    ("png", photo().quantize(4), {"transparency": 2}),
    ("png", few_greys(), {"transparency": 64}),
    ("png", few_greys().convert("RGB"), {"transparency": (64, 64, 64)}),
]


@pytest.mark.parametrize(("ending", "image", "saving"), TRANSPARENT)
def test_transparency_lies_on_white_or_is_the_fourth_channel(tmp_path, ending, image, saving):
    folder_of(tmp_path, {f"a/1.{ending}": image}, **saving)
    with Image.open(tmp_path / f"a/1.{ending}") as stored:
        rgba = stored.convert("RGBA")
    shown = Image.new("RGB", rgba.size, "white")
    shown.paste(rgba, mask=rgba)
    assert_array_equal(pixels_of(tmp_path), shown)
    assert_array_equal(pixels_of(tmp_path, 1)[..., 0], shown.convert("L"))
    assert_array_equal(pixels_of(tmp_path, 4), rgba)


def test_alpha_of_bmp(tmp_path):
    rgba = np.asarray(photo(channels=4))
    masks = (0xFF, 0xFF00, 0xFF0000, 0xFF000000)
    header = struct.pack("<IiiHHI20x4I52x", 108, 30, -20, 1, 32, 3, *masks)
    file_of(tmp_path, "1.bmp", b"BM" + struct.pack("<8xI", 122) + header + rgba.tobytes())
    assert_array_equal(pixels_of(tmp_path, 4), rgba)


def test_an_opaque_image_feeds_four_channels(tmp_path):
    data = regrad.open_dataset(folder_of(tmp_path, {"a/1.png": photo()}), model_of("N, 4, 20, 30"))
    want = np.asarray(photo().convert("RGBA")).transpose(2, 0, 1) / 255
    assert_allclose(data.read()["x"][0], want, atol=1e-6)


DEEP = np.random.default_rng(0).integers(0, 2**16, (20, 30, 4), np.uint16)


@pytest.mark.parametrize("ending", ["png", "tiff", "jp2", "pgm"])
def test_16_bits_of_grey_are_kept(tmp_path, ending):
    folder_of(tmp_path, {f"a/1.{ending}": Image.fromarray(DEEP[..., 0].copy())})
    assert_allclose(pixels_of(tmp_path, 1, "float"), DEEP[..., :1] / 65535, atol=1e-6)
    assert_array_equal(pixels_of(tmp_path, 1, "uint16"), DEEP[..., :1], strict=True)
    assert_array_equal(pixels_of(tmp_path, 1), np.round(DEEP[..., :1] / 257))


DEEP_COLOUR = {
    "png": png_of(DEEP),
    "tiff": tiff_of(DEEP, extra=2),
    "planes.tiff": tiff_of(DEEP, ">", planar=True, extra=2),
    "tiles.tiff": tiff_of(DEEP, tiled=True, extra=2),
    "planes.tiles.tiff": tiff_of(DEEP, ">", planar=True, tiled=True, extra=2),
}


@pytest.mark.parametrize("ending", DEEP_COLOUR)
def test_16_bits_of_colour_are_kept(tmp_path, ending):
    file_of(tmp_path, f"1.{ending}", DEEP_COLOUR[ending])
    assert_array_equal(pixels_of(tmp_path, 4, "uint16"), DEEP)
    colour, alpha = DEEP[..., :3] / 65535, DEEP[..., 3:] / 65535
    assert_allclose(pixels_of(tmp_path, 3, "float"), colour * alpha + 1 - alpha, atol=1e-5)


def test_what_a_fourth_channel_of_tiff_means(tmp_path):
    assert_array_equal(
        pixels_of(file_of(tmp_path, "1.tif", tiff_of(DEEP, extra=0)), 3, "uint16"), DEEP[..., :3]
    )
    multiplied = np.minimum(DEEP, DEEP[..., 3:])
    file_of(tmp_path, "1.tif", tiff_of(multiplied, extra=1))
    assert_array_equal(pixels_of(tmp_path, 3, "uint16"), multiplied[..., :3] + ~DEEP[..., 3:])


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", "tiff_lzw"), ("RGB", "tiff_adobe_deflate"), ("RGB", "jpeg")],
)
def test_compressed_tiff(tmp_path, mode, compression):
    folder_of(tmp_path, {"a/1.tif": photo().convert(mode)}, compression=compression)
    with Image.open(tmp_path / "a/1.tif") as image:
        assert_array_equal(pixels_of(tmp_path), image.convert("RGB"))


def test_a_tiff_of_floats_is_refused(tmp_path):
    with pytest.raises(regrad.Error, match=r"1\.tif.*floats of 32 bits"):
        pixels_of(folder_of(tmp_path, {"a/1.tif": photo().convert("F")}))


def test_the_op_gives_the_stored_pixels_in_8_bits():
    model = parse("g (uint8[N] x) => (uint8[H, W, 3] y) { y = ImageDecoder(x) }", 20)
    encoded = np.frombuffer(png_of(DEEP, chunk(b"eXIf", exif_of(6)[6:])), np.uint8)
    assert_array_equal(regrad.InferenceSession(model).run({"x": encoded})["y"], DEEP[..., :3] >> 8)


def test_rows_and_errors_do_not_depend_on_the_threads(tmp_path):
    folder_of(tmp_path, {f"a/{i:02}.jpg": photo(20 + i, seed=i) for i in range(40)})
    opened = [regrad.open_dataset(tmp_path, crop=0.3, flip=True, threads=n) for n in (1, 2, 7)]
    for data in opened:
        assert_array_equal(data.read(seed=1)["x"], opened[0].read(seed=1)["x"])
        assert len(data.read([])["x"]) == 0
    for i in (19, 20, 35):
        file_of(tmp_path, f"{i}.jpg", b"")
    for data in opened:
        with pytest.raises(regrad.Error, match=r"19\.jpg"):
            data.read()
