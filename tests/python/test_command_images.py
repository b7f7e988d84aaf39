"""Images as inputs, against Pillow, and the classes that --top lists."""

import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from command import USAGE, call, refusal, save_identity, save_inputs, save_model
from PIL import ExifTags, Image, ImageOps

pytestmark = pytest.mark.usefixtures("own_folder")

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (37, 53, 4), np.uint8))
# JPEG decoders may differ by a few levels, and by more where colours change from one pixel to the next.
PHOTO = NOISE.convert("RGB").resize((6, 4)).resize((106, 74), Image.Resampling.BICUBIC)


def encoded(image, form, **options):
    stream = io.BytesIO()
    image.save(stream, form, **options)
    return stream.getvalue()


JPEG, PNG = encoded(PHOTO, "JPEG"), encoded(PHOTO, "PNG")


def arguments(contents, declared):
    Path("picture").write_bytes(contents)
    model = save_model(f"same ({declared} x) => ({declared} y) {{ y = Identity(x) }}")
    return ["run", model, "--device", "interp", "--input", "x=picture"]


def seen(contents, declared, *options):
    """What the model is given, and what the command says of it."""
    notice = call(*arguments(contents, declared), *options).stderr
    return np.load("output_0.npy"), notice


def pillow(contents, height, width, mode="RGB"):
    """Shaped [channels, height, width], from 0 to 255. Resizing in floats leaves out Pillow's rounding."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(contents))).convert(mode)
    return np.stack([band.convert("F").resize((width, height), Image.Resampling.BILINEAR) for band in image.split()])


@pytest.mark.parametrize("size", [(37, 53), (16, 16), (5, 52), (1, 1), (90, 20), (74, 159)])
def test_resizing_is_pillows(size):
    contents = encoded(NOISE, "PNG")
    x, _ = seen(contents, f"float[1, 3, {size[0]}, {size[1]}]")
    np.testing.assert_allclose(x[0] * 255, pillow(contents, *size), atol=1e-3)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_each_kind_of_png(mode):
    contents = encoded(NOISE.convert("RGB").convert(mode) if mode == "P" else NOISE.convert(mode), "PNG")
    np.testing.assert_allclose(seen(contents, "float[3, 20, 30]")[0] * 255, pillow(contents, 20, 30), atol=1e-3)
    np.testing.assert_allclose(seen(contents, "float[1, 20, 30]")[0] * 255, pillow(contents, 20, 30, "L"), atol=1.5)


def test_a_palette_may_have_a_transparent_colour():
    contents = encoded(NOISE.convert("RGB").quantize(16), "PNG", transparency=3)
    np.testing.assert_allclose(seen(contents, "float[3, 20, 30]")[0] * 255, pillow(contents, 20, 30), atol=1e-3)


def test_all_16_bits_are_kept():
    values = np.random.default_rng(0).integers(0, 65536, (9, 7), np.uint16)
    x, _ = seen(encoded(Image.fromarray(values), "PNG"), "float[3, 9, 7]")
    np.testing.assert_allclose(x * 65535, [values] * 3, atol=0.01)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"subsampling": 0}),
        ("RGB", {"subsampling": 2, "optimize": True}),
        ("RGB", {"progressive": True}),
        ("RGB", {"restart_marker_blocks": 2}),
        ("RGB", {"keep_rgb": True}),
        ("L", {}),
        ("CMYK", {}),
    ],
    ids=str,
)
def test_each_kind_of_jpeg(mode, options):
    contents = encoded(PHOTO.convert(mode), "JPEG", **options)
    np.testing.assert_allclose(seen(contents, "float[3, 32, 32]")[0] * 255, pillow(contents, 32, 32), atol=2)
    np.testing.assert_allclose(seen(contents, "float[1, 32, 32]")[0] * 255, pillow(contents, 32, 32, "L"), atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("form", "byte_order"), [("JPEG", "<"), ("JPEG", ">"), ("PNG", ">")])
def test_exif_turns_the_image_upright(orientation, form, byte_order):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({ExifTags.Base.Make: "a phone", ExifTags.Base.Orientation: orientation})
    contents = encoded(PHOTO, form, exif=exif)
    x, notice = seen(contents, "float[3, 20, width]")
    np.testing.assert_allclose(x * 255, pillow(contents, 20, 14 if orientation > 4 else 29), atol=2)
    assert ("upright" in notice) == (orientation > 1)


def test_a_thumbnail_before_the_image_and_a_video_after_it_are_passed_over():
    exif = b"Exif\0\0II*\0\xff\xff\xff\xff" + encoded(PHOTO.resize((8, 8)), "JPEG")
    contents = JPEG[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + JPEG[2:] + b"\0\0\0\x18ftypmp42\xff"
    np.testing.assert_array_equal(seen(contents, "float[3, h, w]")[0], seen(JPEG, "float[3, h, w]")[0])


@pytest.mark.parametrize(
    ("declared", "options", "layout", "shape"),
    [
        ("[batch, 3, 8, 12]", [], "NCHW", (1, 3, 8, 12)),
        ("[1, 8, 12, 3]", [], "NHWC", (1, 8, 12, 3)),
        ("[8, 12, 3]", [], "HWC", (8, 12, 3)),
        ("[n, h, w, 3]", [], "NHWC", (1, 74, 106, 3)),
        ("[n, 8, 12, depth]", [], "NHWC", (1, 8, 12, 3)),
        ("[?, ?, ?, ?]", [], "NCHW", (1, 3, 74, 106)),
        ("[n, height, width, num_channels]", [], "NHWC", (1, 74, 106, 3)),
        ("[1, 3, side, side]", [], "NCHW", (1, 3, 74, 74)),
        ("[1, 3, h, 53]", [], "NCHW", (1, 3, 37, 53)),
        ("[n, c, h, w]", ["--shape", "x=1x3x8x12"], "NCHW", (1, 3, 8, 12)),
    ],
    ids=str,
)
def test_the_layout_and_size_are_the_inputs(declared, options, layout, shape):
    x, notice = seen(PNG, f"float{declared}", *options)
    assert x.shape == shape
    planes = (x if layout.endswith("CHW") else np.moveaxis(x, -1, -3)).squeeze()
    np.testing.assert_allclose(planes * 255, pillow(PNG, *planes.shape[1:]), atol=1e-3)
    assert all(part in notice for part in ["106x74", f"{list(shape)}: {layout}, RGB", "from 0 to 1"]), notice


@pytest.mark.parametrize(
    ("name", "dtype", "scale"), [("uint8", "u1", 1), ("float16", "f2", 255), ("double", "f8", 255)]
)
def test_the_type_is_the_inputs(name, dtype, scale):
    x, notice = seen(PNG, f"{name}[3, 8, 12]")
    assert x.dtype == dtype and f"from 0 to {255 // scale}" in notice
    np.testing.assert_allclose(x.astype(float) * scale, pillow(PNG, 8, 12), atol=0.501)


def test_imagenet_normalisation():
    x, notice = seen(PNG, "float[1, 8, 12, 3]", "--normalize", "imagenet")
    expected = (pillow(PNG, 8, 12).transpose(1, 2, 0) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(x[0], expected, atol=1e-5)
    assert "0.485" in notice and "0.229" in notice


@pytest.mark.parametrize(
    ("declared", "options", "expected"),
    [
        ("float[1, 784]", [], "f32 [1, 784]"),
        ("float[8, 3, 8, 8]", [], "a batch of 1"),
        ("float[1, 4, 8, 8]", [], "1 or 3 channels"),
        ("float[1, 3, 0, 8]", [], "f32 [1, 3, 0, 8]"),
        ("int64[1, 3, 8, 8]", [], "a floating type or u8"),
        ("uint8[1, 3, 8, 8]", ["--normalize", "imagenet"], "--normalize imagenet needs"),
        ("float[1, 1, 8, 8]", ["--normalize", "imagenet"], "--normalize imagenet needs"),
        ("float[1, 3, h, w]", ["--shape", "x=1x3x9000000x9000000"], "MB of memory"),
    ],
    ids=str,
)
def test_an_input_that_takes_no_such_image(declared, options, expected):
    message = refusal(*arguments(PNG, declared), *options)
    assert "'x'" in message and expected in message


def test_normalising_needs_an_image():
    x = np.ones((1, 3, 2, 2), np.float32)
    message = refusal("run", save_identity({"x": x}), *save_inputs(x=x), "--normalize", "imagenet", status=USAGE)
    assert "images" in message


def png_of_size(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def jpeg_with(marker, offset, replacement):
    at = JPEG.index(marker) + offset
    return JPEG[:at] + replacement + JPEG[at + len(replacement) :]


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (JPEG[:3], "truncated"),
        (JPEG[:-100], "truncated"),
        (JPEG[: JPEG.index(b"\xff\xda")] + b"\xff\xd9", "no pixels"),
        (jpeg_with(b"\xff\xc0", 5, b"\xff\xff\xff\xff"), "65535x65535 pixels; the limit"),
        (jpeg_with(b"\xff\xc0", 5, b"\x3e\x80\x3e\x80"), "cannot hold 16000x16000"),
        (jpeg_with(b"\xff\xc0", 1, b"\xc9"), "baseline or progressive"),
        (jpeg_with(b"\xff\xc4", 12, b"\xff\xff"), "Huffman"),
        (jpeg_with(b"\xff\xc0", 9, b"\x02"), "cannot decode"),
        (PNG[:8], "truncated"),
        (PNG[:-100], "truncated"),
        (PNG[:-100] + bytes([PNG[-100] ^ 1]) + PNG[-99:], "checksum"),
        (png_of_size(2**32 - 1, 2**32 - 1), "the limit"),
        (png_of_size(16000, 16000), "cannot hold"),
        (png_of_size(106, 75), "cannot decode"),
        (png_of_size(0, 0), "cannot decode"),
        (encoded(PHOTO, "GIF"), "GIF"),
        (encoded(PHOTO, "WEBP"), "WebP"),
        (encoded(PHOTO, "BMP"), "BMP"),
        (encoded(PHOTO, "TIFF"), "TIFF"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_named_with_its_fault(contents, expected):
    message = refusal(*arguments(contents, "float[1, 3, 8, 8]"))
    assert "picture: " in message and expected in message


SCORES = np.float32([[1, 4, -2, 4, 2]])
NAMES = ["ant", "bee, honey bee", "", "émeu", "fox"]


def ranking(scores, *options):
    return ["run", save_identity({"x": scores}), "--device", "interp", *save_inputs(x=scores), *options]


def listed(scores, *options):
    """The words of each row's lines."""
    tables = call(*ranking(scores, *options)).stdout.split("Top ")[1:]
    return [[line.split() for line in table.splitlines()[1:]] for table in tables]


@pytest.mark.parametrize("shape", [(5,), (1, 5), (1, 5, 1, 1)])
def test_top_lists_the_best_scores_with_their_softmax(shape):
    softmax = np.exp(SCORES[0]) / np.exp(SCORES).sum()
    expected = [[str(at), f"{SCORES[0, at]:g}", f"{softmax[at]:.2%}"] for at in [1, 3, 4]]
    assert listed(SCORES.reshape(shape), "--top", 3) == [expected]


def test_probabilities_get_no_second_softmax():
    rows = listed(np.float32([[0.25, 0.75], [1, 0]]), "--top", 5)
    assert rows == [[["1", "75.00%"], ["0", "25.00%"]], [["0", "100.00%"], ["1", "0.00%"]]]


def test_nan_comes_last():
    (lines,) = listed(np.float32([np.nan, -np.inf, 3, np.nan, 1]), "--top", 5)
    assert [words[0] for words in lines] == ["2", "4", "1", "0", "3"]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(NAMES),
        "\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n",
        "\r".join(NAMES) + "\r",
        json.dumps({"model_type": "vit", "id2label": dict(reversed(list(enumerate(NAMES))))}, indent=2),
    ],
    ids=["plain", "Windows", "CR", "config.json"],
)
def test_labels_name_the_classes(text):
    Path("labels").write_bytes(text.encode())
    (lines,) = listed(SCORES, "--top", 5, "--labels", "labels")
    assert [" ".join(words[3:]) for words in lines] == [NAMES[at] for at in [1, 3, 4, 0, 2]]


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (b"a\nb\nc\nd\n", "4 labels, but the output 'x.copy' has 5 classes"),
        (b"a\n" * 6, "6 labels"),
        (b"", "0 labels"),
        ("a\nb\nc\nd\ne\n".encode("utf-16"), "UTF-16"),
        (b'{"0": ["n01440764", "tench"]}', "id2label"),
        (b'{"id2label": {"0": "a", "2": "c"}}', "no label for class 1"),
        (b'{"id2label": {"0": "a", "1": "b",}}', "the JSON is not valid: parse error at line 1, column 34"),
        (b'{\n"id2label":\n{"0": "a"}\n,\n}', "the JSON is not valid: parse error at line 5"),
        (b"<!DOCTYPE html>\n<p>\n<p>\n<p>\n<p>\n", "web page"),
        (PNG, "expected labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_labels_that_do_not_fit_are_refused(contents, expected):
    Path("labels").write_bytes(contents)
    assert expected in refusal(*ranking(SCORES, "--top", 1, "--labels", "labels"))
    assert not Path("output_0.npy").exists()


def test_a_file_that_is_named_as_json_must_be_json():
    for name in "labels.txt", "labels.json":
        Path(name).write_text("{\n}\n[\n]\n,\n")
    (lines,) = listed(SCORES, "--top", 1, "--labels", "labels.txt")
    assert lines[0][-1] == "}"
    assert "the JSON is not valid" in refusal(*ranking(SCORES, "--top", 1, "--labels", "labels.json"))


def test_top_needs_a_count_and_scores():
    assert "--top" in refusal(*ranking(SCORES, "--top", 0), status=USAGE)
    assert "--top" in refusal(*ranking(SCORES, "--labels", "labels"), status=USAGE)
    assert "f32 []" in refusal(*ranking(np.float32(1), "--top", 1))
