"""Pictures decode to Pillow's pixels and resize to torchvision's, as Transformers' image processors have them."""

import io
import os
import struct
import subprocess
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional
from transformers.image_transforms import convert_to_rgb

READ_IMAGE = os.environ.get("IX_READ_IMAGE", Path(__file__).parents[2] / "build/read_image")
FILTERS = {1: InterpolationMode.LANCZOS, 2: InterpolationMode.BILINEAR, 3: InterpolationMode.BICUBIC}
# The first column and row of each pass of an interlaced PNG, and the steps between them.
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def run(data, *arguments):
    return subprocess.run([READ_IMAGE, "/dev/stdin", *map(str, arguments)], input=data, capture_output=True)


def ours(data, *arguments):
    result = run(data, *arguments)
    assert (result.returncode, result.stderr) == (0, b"")
    return np.array(Image.open(io.BytesIO(result.stdout)))


def error_of(data):
    result = run(data)
    assert result.returncode == 1
    (line,) = result.stderr.decode().splitlines()
    assert line.startswith("/dev/stdin ") and "; " in line
    return line


def pillows(data):
    return convert_to_rgb(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), return_numpy=True)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def noise(width, height, channels, levels=256):
    return np.random.default_rng(0).integers(0, levels, (height, width, channels))


def picture(mode="RGB", width=67, height=45):
    pixels = noise(width, height, Image.getmodebands(mode)).astype(np.uint8)
    return Image.frombytes(mode, (width, height), pixels.tobytes())


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags.endian = endian
    tags[ExifTags.Base.Orientation] = orientation
    return tags.tobytes()


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(samples, depth, colour_type, interlaced=False, before=b"", after=b""):
    """Pillow writes neither interlaced files nor most depths."""
    rows = b""
    for x, y, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[y::down, x::across]:
            bits = (row.reshape(-1, 1) >> np.arange(depth)[::-1]) & 1
            rows += b"\0" + np.packbits(bits).tobytes() if row.size else b""
    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], depth, colour_type, 0, 0, interlaced)
    chunks = chunk(b"IHDR", header) + before + chunk(b"IDAT", zlib.compress(rows)) + after + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    "mode, options",
    [("RGB", {"subsampling": subsampling}) for subsampling in ("4:4:4", "4:2:2", "4:2:0")]
    + [("RGB", {"keep_rgb": True}), ("RGB", {"restart_marker_rows": 1}), ("L", {}), ("CMYK", {})],
)
def test_jpeg(mode, options, progressive):
    data = saved(picture(mode), "JPEG", progressive=progressive, **options)
    assert_same(ours(data), pillows(data))


def test_jpeg_in_ycck():
    cmyk = saved(picture("CMYK"), "JPEG")
    transform = cmyk.index(b"Adobe") + 11
    ycck = cmyk[:transform] + b"\2" + cmyk[transform + 1 :]
    assert_same(ours(ycck), pillows(ycck))
    assert (ours(ycck) != ours(cmyk)).any()


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("kind, mode", [("JPEG", "RGB"), ("PNG", "RGBA"), ("WEBP", "RGB")])
def test_exif_orientation(kind, mode, orientation):
    for endian in "<>":
        data = saved(picture(mode), kind, exif=exif(orientation, endian))
        assert_same(ours(data), pillows(data))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_after_the_pixels_of_an_interlaced_png(orientation):
    data = png(noise(19, 13, 3), 8, 2, interlaced=True, after=chunk(b"eXIf", exif(orientation)[6:]))
    assert_same(ours(data), pillows(data))
    assert ours(data).shape[:2] == ((19, 13) if orientation > 4 else (13, 19))


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    "colour_type, channels, depth",
    [(0, 1, depth) for depth in (1, 2, 4, 8)]
    + [(3, 1, depth) for depth in (1, 2, 4, 8)]
    + [(colour_type, channels, depth) for colour_type, channels in ((2, 3), (4, 2), (6, 4)) for depth in (8, 16)],
)
def test_png(colour_type, channels, depth, interlaced):
    colours = np.random.default_rng(1).bytes(3 << min(depth, 8))
    palette = chunk(b"PLTE", colours) + chunk(b"tRNS", colours[: 1 << (depth - 1)]) if colour_type == 3 else b""
    for width, height in (37, 21), (1, 1), (2, 9):
        data = png(noise(width, height, channels, 1 << depth), depth, colour_type, interlaced, before=palette)
        assert_same(ours(data), pillows(data))


def test_png_of_16_bit_grey_is_scaled_where_pillow_clips():
    samples = noise(40, 30, 1, 1 << 16)
    assert_same(ours(png(samples, 16, 0)), np.repeat(samples >> 8, 3, axis=2).astype(np.uint8))


@pytest.mark.parametrize("colour_type, channels", [(0, 1), (2, 3)])
def test_png_with_one_transparent_colour(colour_type, channels):
    data = png(noise(20, 20, channels, 2), 8, colour_type, before=chunk(b"tRNS", b"\0\1" * channels))
    assert_same(ours(data), pillows(data))
    assert ours(data).max() == 255


def test_every_level_at_every_opacity():
    data = png(np.stack(np.meshgrid(range(256), range(256)), axis=2), 8, 4)
    assert_same(ours(data), pillows(data))


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_webp(mode, lossless):
    data = saved(picture(mode), "WEBP", lossless=lossless)
    assert_same(ours(data), pillows(data))


@pytest.mark.parametrize("kind", ["WEBP", "PNG", "MPO"])
def test_an_animation_gives_its_first_frame(kind):
    first = Image.new("RGB" if kind == "MPO" else "RGBA", (67, 45))
    first.paste(picture(width=20, height=10), (12, 8))  # WebP stores only this part
    data = saved(first, kind, save_all=True, append_images=[picture(first.mode)])
    assert Image.open(io.BytesIO(data)).n_frames == 2
    assert_same(ours(data), pillows(data))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_trailing_bytes_and_broken_exif_change_nothing(kind):
    clean = saved(picture(), kind)
    assert_same(ours(clean + b"\xff\xd8 a motion photo's video"), pillows(clean))
    assert_same(ours(saved(picture(), kind, exif=b"Exif\0\0MM\0*\xff\xff\xff\xf0 broken")), pillows(clean))


def test_oddities_of_jpeg_change_nothing():
    clean = saved(picture(), "JPEG")
    for odd in (
        clean.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
        clean[:-2] + b"padding\xff\xd9",
        clean[:-2],
        clean.replace(b"JFIF\0\1", b"JFIF\0\7"),
        clean.replace(b"\x11\0\x3f\0", b"\x11\0\0\0", 1),  # as some phones end the header of a scan
    ):
        assert odd != clean
        assert_same(ours(odd), pillows(clean))


def test_oddities_of_png_change_nothing():
    samples = noise(9, 7, 3)
    for odd in (
        png(samples, 8, 2, before=chunk(b"tEXt", b"a\0b")[:-1] + b"?"),
        png(samples, 8, 2, before=chunk(b"iCCP", b"broken") + chunk(b"gAMA", struct.pack(">I", 20000))),
        png(samples, 8, 2, before=chunk(b"prVt", bytes(9_000_000))),
        png(samples, 8, 2, before=chunk(b"tRNS", b"short")),
        png(samples, 8, 2)[:-12],
    ):
        assert_same(ours(odd), samples.astype(np.uint8))


@pytest.mark.parametrize(
    "kind, options",
    [("JPEG", {}), ("JPEG", {"progressive": True}), ("JPEG", {"restart_marker_rows": 1}), ("PNG", {}), ("WEBP", {})],
)
def test_a_truncated_file_is_refused(kind, options):
    data = saved(picture(), kind, **options)
    for length in range(16, len(data) - 16, len(data) // 25):
        assert "ends early" in (line := error_of(data[:length])) or "cut short" in line


def test_a_progressive_jpeg_without_its_last_scan_is_refused():
    data = saved(picture(), "JPEG", progressive=True)
    assert "ends early" in error_of(data[: data.rindex(b"\xff\xda")])


def test_a_progressive_jpeg_may_not_have_endless_scans():
    data = saved(picture("L"), "JPEG", progressive=True)
    start = data.index(b"\xff\xda")
    end = data.index(b"\xff\xc4", start)
    whole_dc = data[start : start + 9] + b"\0" + data[start + 10 : end]  # with no bits left to refine, it may repeat
    assert "too many progressive scans" in error_of(data[:start] + whole_dc * 200 + b"\xff\xd9")


@pytest.mark.parametrize("kind, options", [("JPEG", {}), ("PNG", {}), ("WEBP", {"lossless": True})])
def test_damaged_pixels_are_refused(kind, options):
    data = bytearray(saved(picture(), kind, **options))
    start = 30 if kind == "WEBP" else len(data) // 2  # WebP has no checksum, so only its code tables can tell
    data[start : start + 40] = b"\xff\xd3" * 20
    assert "cannot be read as" in error_of(bytes(data))


@pytest.mark.parametrize("kind", ["GIF", "BMP", "TIFF", "PDF", "AVIF"])
def test_other_formats_are_named(kind):
    line = error_of(saved(picture(), kind))
    assert f"the {kind} format" in line and "JPEG, PNG or WebP" in line


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_100_megapixels_are_refused_within_a_second_and_300_mb(kind):
    data = saved(Image.new("L", (10_000, 10_000)), kind)
    start = time.monotonic()
    limited = ["sh", "-c", 'ulimit -v 290000 && exec "$0" /dev/stdin', READ_IMAGE]
    result = subprocess.run(limited, input=data, capture_output=True)
    assert time.monotonic() - start < 1
    assert b"10000 x 10000 pixels, and the limit is 64 megapixels" in result.stderr


def test_a_side_has_a_limit_too():
    assert ours(saved(Image.new("L", (65_535, 1)), "PNG")).shape == (1, 65_535, 3)
    assert "the limit is 65535 a side" in error_of(saved(Image.new("L", (1, 65_536)), "PNG"))


@pytest.mark.parametrize("number", FILTERS)
@pytest.mark.parametrize(
    "size, new_size",
    [
        ((1024, 768), (2048, 1536)),
        ((1024, 768), (896, 896)),
        ((1531, 997), (512, 333)),
        ((640, 480), (17, 13)),
        ((67, 45), (67, 45)),
        ((67, 45), (67, 131)),
        ((67, 45), (259, 45)),
        ((300, 200), (1, 1)),
        ((1, 1), (40, 30)),
        ((1, 20_000), (130, 64)),
        ((20_000, 2), (64, 130)),
    ],
)
def test_resize(size, new_size, number):
    for levels in 256, 2:  # black and white make the filters overshoot
        pixels = (noise(*size, 3, levels) * (255 // (levels - 1))).astype(np.uint8)
        planes = torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
        expected = functional.resize(planes, new_size[::-1], FILTERS[number], antialias=True).permute(1, 2, 0)
        data = saved(Image.fromarray(pixels), "PNG", compress_level=0)
        assert_same(ours(data, *new_size, number), expected.numpy())
