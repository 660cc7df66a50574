import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from samples import class_folders, encoded, write

import boildown
from boildown.data.layout import Encoded
from boildown.data.options import cropped
from boildown.data.pictures import size_of, to_array

BLOCKS = np.random.default_rng(0).integers(0, 256, (2, 3, 3), dtype=np.uint8)
PICTURE = BLOCKS.repeat(32, 0).repeat(32, 1)  # 64 high and 96 wide


def decode(content, size=(64, 96)):
    return to_array(Encoded(content, "picture"), size).transpose(1, 2, 0).astype(int)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("size", [(64, 96), (8, 12), (16, 16)])
def test_every_exif_orientation_reads_upright(orientation, form, size):
    turner = Image.fromarray(PICTURE)
    turner.getexif()[274] = {6: 8, 8: 6}.get(orientation, orientation)  # The inverse turn.
    exif = Image.Exif()
    exif[274] = orientation
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}.get(form, {})
    content = encoded(np.asarray(ImageOps.exif_transpose(turner)), form, exif=exif, **options)
    assert size_of(Encoded(content, "picture")) == (64, 96)
    assert np.abs(decode(content, size) - decode(encoded(PICTURE), size)).mean() < 6


@pytest.mark.parametrize(
    ("mode", "form"), [("RGBA", "PNG"), ("P", "PNG"), ("P", "GIF"), ("CMYK", "TIFF"), ("CMYK", "JPEG")]
)
def test_every_colour_mode_reads_the_same(mode, form):
    picture = Image.fromarray(PICTURE).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert np.abs(decode(encoded(picture, form)) - PICTURE).mean() < 1.5


def test_transparency_is_laid_on_white():
    assert decode(encoded(np.full((4, 4, 4), (0, 0, 0, 51), np.uint8)), (4, 4)).min() == 204


def png(width, height, depth, colour, rows, extra=()):
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)
    chunks = [(b"IHDR", header), *extra, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    parts = (
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body)) for kind, body in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


@pytest.mark.parametrize(("depth", "row"), [(2, b"\x1b"), (4, bytes.fromhex("0123456789abcdef"))])
def test_every_transparent_level_of_a_shallow_png_is_found(depth, row):
    levels = list(range(0, 256, 255 // (2**depth - 1)))
    for key, level in enumerate(levels):
        content = png(len(levels), 1, depth, 0, b"\0" + row, [(b"tRNS", bytes([0, key]))])
        assert decode(content, (1, len(levels))).ravel().tolist() == [255 if one == level else one for one in levels]


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
@pytest.mark.parametrize("side", [16, 8])
def test_a_16_bit_ramp_is_not_clipped(form, side):
    ramp = np.linspace(0, 65535, 256).round().astype(np.uint16).reshape(16, 16)
    write(f"data/a/ramp.{form}", encoded(ramp, form))
    write("data/b/byte.png", encoded(np.full((16, 16), 51, np.uint8)))
    train = boildown.read("data", size=side).train
    wanted = torch.nn.functional.avg_pool2d(torch.tensor(ramp / 65535).float()[None], 16 // side)
    assert (train[0][0] - wanted).abs().max() < (1e-6 if side == 16 else 0.02)
    assert torch.allclose(train[1][0], torch.tensor(0.2))


def test_colour_found_late_widens_what_was_already_written():
    for i in range(150):
        write(f"data/train/a/{i:03}.png", encoded(np.full((8, 8), i, np.uint8)))
    write("data/train/b/red.png", encoded(np.full((8, 8, 3), (255, 0, 0), np.uint8)))
    write("data/test/a/grey.png", encoded(np.full((8, 8), 9, np.uint8)))
    data = boildown.read("data")
    corners = [(255 * image[:, 0, 0]).round().tolist() for image, _ in (data.train[7], data.train[150], data.test[0])]
    assert corners == [[7, 7, 7], [255, 0, 0], [9, 9, 9]]


def test_content_decides_the_format():
    write("data/a/x.JPEG", encoded(PICTURE))
    write("data/b/no_suffix", encoded(PICTURE))
    assert [image.shape for image, _ in boildown.read("data").train] == [(3, 64, 96)] * 2


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_half_written_or_empty_image_is_named(form, share):
    class_folders("data", "ab")
    whole = encoded(np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8), form)
    write("data/b/broken.jpg", whole[: int(share * len(whole))])
    with pytest.raises(boildown.InputError, match=r"b/broken\.jpg"):
        boildown.read("data")


@pytest.mark.parametrize("side", [17_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(side):
    class_folders("data", "ab")
    write("data/a/huge.png", png(side, side, 8, 0, b""))
    with pytest.raises(boildown.InputError, match=r"huge\.png is past the limit of 250,000,000"):
        boildown.read("data")


@pytest.mark.parametrize(
    ("sizes", "option", "shape"),
    [
        ([(20, 30)], None, (20, 30)),
        ([(200, 300)], None, (32, 48)),
        ([(20, 30), (50, 40)], None, (32, 32)),
        ([(20, 30)], "48x32", (32, 48)),
        ([(20, 30)], 8, (8, 8)),
    ],
)
def test_size_policy(sizes, option, shape):
    for name in "ab":
        for i, size in enumerate(sizes):
            write(f"data/{name}/{i}.png", encoded(np.zeros(size, np.uint8)))
    assert boildown.read("data", size=option).shape == (1, *shape)


def test_crop_takes_the_centre():
    write("data/a/0.png", encoded(PICTURE))
    write("data/b/0.png", encoded(PICTURE))
    assert not np.array_equal(boildown.read("data", size=(64, 32)).train.part.pixels[0, 0], PICTURE[:, 32:64, 0])
    assert np.array_equal(boildown.read(cropped("data"), size=(64, 32)).train.part.pixels[0, 0], PICTURE[:, 32:64, 0])


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_an_object_at_the_edge_of_a_wide_picture_is_kept(depth, caplog):
    wide = np.zeros((16, 48), depth)
    wide[:, :6] = np.iinfo(depth).max
    write("data/left/0.png", encoded(wide))
    write("data/right/0.png", encoded(wide[:, ::-1]))
    (left, _), (right, _) = boildown.read("data", size=8).train
    assert left[0, :, 0].min() > 0.8 and right[0, :, -1].min() > 0.8
    assert "Squeezed" in caplog.text and "Nothing was cut" in caplog.text
