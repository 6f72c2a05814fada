"""Folders of images with masks, against Pillow."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageFilter

import regrad
from support.graphs import normal, parse, run_onnxruntime
from support.images import folder_of, photo


def segmenter(classes=3, height=20, width=30, stride=1):
    return parse(
        f"""g (float[N, 3, {height}, {width}] x)
          => (float[N, {classes}, {height // stride}, {width // stride}] y) {{
          y = Conv<strides = [{stride}, {stride}]>(x, w, b) }}""",
        w=normal(classes, 3, 1, 1, scale=0.1),
        b=np.zeros(classes, np.float32),
    )


def indices(classes=3, seed=0):
    return np.random.default_rng(seed).integers(0, classes, (20, 30), np.uint8)


def grey(values):
    return Image.fromarray(np.uint8(values))


def paletted(values, colours=(0, 0, 0, 128, 0, 0, 0, 128, 0)):
    image = grey(values)
    image.putpalette(colours)
    return image


def scenes(root, *masks, ending="png"):
    folder_of(root, {f"images/{i}.png": photo() for i in range(len(masks))})
    return folder_of(root, {f"masks/{i}.{ending}": mask for i, mask in enumerate(masks)})


def targets(root, *model, **options):
    return regrad.open_dataset(root, *model, **options).read()["target"]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{s}/images/{i}.jpg", "{s}/masks/{i}.png"),
        ("images/{s}/{i}.jpg", "annotations/{s}/{i}.png"),
        ("img_dir/{s}/{i}.jpg", "ann_dir/{s}/{i}.png"),
        ("{s}_images/{i}.jpg", "{s}_masks/{i}_mask.png"),
        ("{s}/{i}.jpg", "{s}annot/{i}_L.png"),
        ("{s}/JPEGImages/{i}.jpg", "{s}/SegmentationClass/{i}.png"),
        ("{s}/Images/img{i}.jpg", "{s}/Labels/label{i}.png"),
        ("{s}/images/{i}.jpg", "{s}/annotations/trimaps/{i}.png"),
        ("{s}/scans/{i}/0.jpg", "{s}/ground_truth/{i}/0.png"),
    ],
)
def test_layouts(tmp_path, image, mask):
    for s, i in [("train", 1), ("train", 2), ("val", 3)]:
        pair = {image.format(s=s, i=i): photo(), mask.format(s=s, i=i): grey(indices(seed=i))}
        folder_of(tmp_path, pair)
    for split, want in [(None, [1, 2]), ("val", [3])]:
        got = targets(tmp_path, segmenter(), split=split)
        assert_array_equal(got, np.int64([indices(seed=i) for i in want]), strict=True)


THREE, TWO = indices(3), indices(2)
KINDS = {
    "grey": (grey(THREE), THREE),
    "grey in RGB": (grey(THREE).convert("RGB"), THREE),
    "palette": (paletted(THREE), THREE),
    "0 and 1": (grey(TWO), TWO),
    "0 and 255": (grey(255 * TWO), TWO),
    "one bit": (grey(255 * TWO).convert("1"), TWO),
    "white first": (paletted(1 - TWO, (255, 255, 255, 0, 0, 0)), TWO),
}


@pytest.mark.parametrize("ending", ["png", "bmp", "tif"])
@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_mask(tmp_path, kind, ending):
    mask, want = KINDS[kind]
    scenes(tmp_path, mask, ending=ending)
    assert_array_equal(targets(tmp_path), [want])
    assert_array_equal(targets(tmp_path, segmenter()), [want])


def test_masks_of_16_bits(tmp_path):
    wide = 300 * np.uint16(THREE)
    assert_array_equal(targets(scenes(tmp_path, Image.fromarray(wide))), [wide])
    assert_array_equal(targets(scenes(tmp_path, Image.fromarray(65535 * np.uint16(TWO)))), [TWO])


def test_all_masks_together_say_what_255_means(tmp_path):
    assert_array_equal(targets(scenes(tmp_path, grey(255 * TWO)), ignore_index=255), [255 * TWO])
    assert_array_equal(targets(scenes(tmp_path, KINDS["one bit"][0]), ignore_index=255), [TWO])
    scenes(tmp_path, grey(255 * TWO), grey(THREE))
    assert_array_equal(targets(tmp_path, segmenter()), [255 * TWO, THREE])


@pytest.mark.parametrize("ending", ["jpg", "png"])
def test_blurred_edges_are_cut_in_the_middle(tmp_path, ending):
    y, x = np.mgrid[:20, :30]
    mask = grey(255 * (x + y / 3 > 18)).filter(ImageFilter.GaussianBlur(1))
    scenes(tmp_path, mask, ending=ending)
    with Image.open(tmp_path / f"masks/0.{ending}") as stored:
        assert_array_equal(targets(tmp_path, segmenter(1)), [[np.asarray(stored) >= 128]])


def test_classes_list_the_values(tmp_path):
    scenes(tmp_path, grey(100 * THREE + 1))
    assert_array_equal(targets(tmp_path, segmenter(), classes=["201", "101", "1"]), [2 - THREE])
    with pytest.raises(regrad.Error, match=r"value 1 .*index 0, which the loss ignores"):
        targets(scenes(tmp_path, grey(THREE)), classes=["1", "2"], ignore_index=0)


@pytest.mark.parametrize(("height", "width", "stride"), [(8, 12, 1), (44, 50, 1), (20, 30, 2)])
def test_masks_are_resized_to_the_output_by_nearest_neighbour(tmp_path, height, width, stride):
    want = grey(THREE).resize((width // stride, height // stride), Image.NEAREST)
    model = segmenter(3, height, width, stride)
    assert_array_equal(targets(scenes(tmp_path, grey(THREE)), model)[0], want)


def test_channels_last(tmp_path):
    model = parse("g (float[N, 20, 30, 3] x) => (float[N, 20, 30, 3] y) { y = Neg(x) }")
    assert_array_equal(targets(scenes(tmp_path, grey(THREE)), model), [THREE])


@pytest.mark.parametrize("axis", [0, 1])
def test_a_mask_is_cropped_flipped_and_turned_with_its_image(tmp_path, axis):
    ramp, exif = grey(np.mgrid[:20, :30][axis]), Image.Exif()
    exif[0x0112] = 6
    folder_of(tmp_path, {"images/1.png": ramp}, exif=exif)
    folder_of(tmp_path, {"masks/1.png": ramp.transpose(Image.ROTATE_270)})
    data = regrad.open_dataset(tmp_path, size=20, resize=20, crop=0.2, flip=True, scale=1)
    for seed in [None, *range(20)]:
        rows = data.read(seed=seed)
        assert np.abs(rows["x"][:, 0] - rows["target"]).max() < 0.75


@pytest.mark.parametrize(
    ("masks", "ending", "message"),
    [
        ([photo()], "png", r"masks/0\.png.*RGB colours"),
        ([Image.merge("LA", [grey(0 * TWO), grey(255 * TWO)])], "png", "transparency"),
        ([grey(THREE)], "jpg", r"masks/0\.jpg.*JPEG"),
        ([grey(THREE), grey(THREE + 2)], "png", r"masks/1\.png.*value 3.*0 to 2"),
        ([paletted(THREE), paletted(THREE, range(9))], "png", "different palettes"),
        ([grey(THREE.T)], "png", r"masks/0\.png.*20 by 30.*30 by 20"),
        ([grey(THREE)], "gif", r"not supported.*masks/0\.gif"),
    ],
)
def test_masks_that_would_mislead_are_refused(tmp_path, masks, ending, message):
    with pytest.raises(regrad.Error, match=message):
        targets(scenes(tmp_path, *masks, ending=ending), segmenter())


def test_each_image_needs_one_mask(tmp_path, classifier):
    scenes(tmp_path, grey(THREE), grey(THREE))
    with pytest.raises(regrad.Error, match="predicts each pixel"):
        regrad.open_dataset(tmp_path, classifier, size=2)
    (tmp_path / "masks/1.png").rename(tmp_path / "masks/2.png")
    with pytest.raises(regrad.Error, match=r"images/1\.png' has no mask.*1 of the 2"):
        targets(tmp_path)
    assert list(regrad.open_dataset(tmp_path, target_input=None).read()) == ["x"]
    folder_of(tmp_path, {"masks/1.png": grey(THREE), "masks/1.bmp": grey(THREE)})
    with pytest.raises(regrad.Error, match="one to one"):
        targets(tmp_path)
    for path in list((tmp_path / "masks").iterdir()):
        path.unlink()
    with pytest.raises(regrad.Error, match="holds no masks"):
        targets(tmp_path)


def learnable(root, classes, value):
    """The class of a pixel is its bright channel. Gives one image and its classes."""
    for i in range(6):
        truth = indices(classes, i)
        pixels = np.eye(3, dtype=np.float32)[truth]
        pair = {f"images/{i}.png": grey(255 * pixels), f"masks/{i}.png": grey(value(truth))}
        folder_of(root, pair)
    return pixels.transpose(2, 0, 1)[None], truth


def with_void(truth):
    return np.where(indices(5, 9) == 0, 255, truth)


@pytest.mark.parametrize(
    ("classes", "value", "flags", "loss"),
    [
        (3, with_void, "--ignore-index 255", "cross_entropy"),
        (3, lambda truth: truth + 1, "--labels 1,2,3", "cross_entropy"),
        (2, lambda truth: 255 * truth, "--classes 2", "cross_entropy"),
        (2, lambda truth: 255 * truth, "--classes 1", "bce_with_logits"),
    ],
)
def test_the_command_trains_a_segmenter(tmp_path, command, classes, value, flags, loss):
    x, truth = learnable(tmp_path / "d", classes, value)
    onnx.save(segmenter(), tmp_path / "m.onnx")
    recipe = "train m.onnx --data d --validation 0.2 --flip --lr 0.3 --epochs 20 -o t.onnx"
    assert f"the loss is {loss}" in command(*recipe.split(), *flags.split()).stderr
    y = run_onnxruntime(tmp_path / "t.onnx", {"x": x})["y"][0]
    assert_array_equal(y.argmax(0) if len(y) > 1 else y[0] > 0, truth)


def test_the_command_names_the_flag_that_is_missing_or_wrong(tmp_path, command):
    learnable(tmp_path / "d", 3, with_void)
    onnx.save(segmenter(), tmp_path / "m.onnx")
    train = ["train", "m.onnx", "--data", "d", "-o", "t.onnx"]
    assert "--ignore-index" in command(*train, status=1).stderr
    refusal = command(*train, "--ignore-index", 255, "--loss", "mse", status=2).stderr
    assert "needs cross_entropy" in refusal


@pytest.mark.filterwarnings("ignore:.*(images|masks)")
def test_the_loss_leaves_out_what_is_ignored(tmp_path):
    learnable(tmp_path, 3, with_void)
    rows = regrad.open_dataset(tmp_path, segmenter()).read()
    y = run_onnxruntime(segmenter(), {"x": rows["x"]})["y"].transpose(0, 2, 3, 1)
    kept = rows["target"] != 255
    logs = y[kept] - np.log(np.exp(y[kept]).sum(1, keepdims=True))
    want = -logs[np.arange(len(logs)), rows["target"][kept]].mean()
    trainer = regrad.TrainingSession(segmenter(), regrad.CrossEntropy("y", ignore_index=255))
    assert trainer.fit(tmp_path, progress=False)[0]["loss"] == pytest.approx(want, rel=1e-5)
