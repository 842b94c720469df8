import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from robo_assets.datasets.shards.rows import look_at
from robo_assets.media.images.decoding import Undecodable, decode, read_header
from robo_assets.media.images.perceptual_hash import perceptual_hash
from robo_assets_tests.datasets.shards.fixtures import encode, jpeg, picture


def pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


def hash_of(data):
    return perceptual_hash(data, read_header(data))


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}, {"subsampling": 1}])
def test_jpeg_equals_pillow(mode, options):
    data = encode(picture(0, 53, 37).convert(mode), **options)
    assert np.array_equal(decode(data), pillow(data))


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("form", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGB"), ("WEBP", "RGB")])
def test_exif_orientation_is_applied_on_every_path(form, mode, orientation):
    data = encode(picture(1, 64, 32).convert(mode), form, exif=exif(orientation))
    upright, header = pillow(data), read_header(data)
    assert np.array_equal(decode(data), upright)
    assert (header.height, header.width) == upright.shape[:2]
    if header.plain_jpeg:
        halved = np.asarray(Image.fromarray(upright).reduce(2), int)
        assert np.abs(decode(data, shrink=2) - halved).mean() < 8


@pytest.mark.parametrize(
    "options", [{"xmp": b'\xff\xfe tiff:Orientation="6" \xe9'}, {"exif": b"Exif\0\0II*\0\xff\xff"}]
)
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.filterwarnings("error")
def test_odd_metadata_is_passed_over(mode, options):
    image = picture(2, 40, 20).convert(mode)
    assert np.array_equal(decode(encode(image, **options)), decode(encode(image)))


def test_sixteen_bits_are_scaled_and_not_clipped():
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert np.array_equal(decode(encode(Image.fromarray(levels * 257), "PNG")), np.dstack([levels] * 3))


def test_transparency_is_laid_over_white():
    image = Image.fromarray(np.array([[[200, 0, 0, 255], [0, 0, 0, 0], [0, 0, 0, 128]]], np.uint8))
    assert decode(encode(image, "PNG")).tolist() == [[[200, 0, 0], [255, 255, 255], [127, 127, 127]]]
    assert decode(encode(Image.new("P", (1, 1)), "GIF", transparency=0)).tolist() == [[[255, 255, 255]]]


WHOLE = jpeg(3, 128, 128)


@pytest.mark.parametrize(
    "data",
    [
        WHOLE[: len(WHOLE) // 2],
        WHOLE[: len(WHOLE) // 2] + b"\xff\xd9",
        encode(picture(3, 128, 128), "PNG")[:2000],
        encode(picture(3, 128, 128).convert("CMYK"))[:2000],
        encode(picture(3), "TIFF"),
        b"<html>Not found</html>",
        b"",
    ],
    ids=["half", "half with an end mark", "png", "cmyk", "tiff", "html", "empty"],
)
def test_what_is_not_a_whole_image_is_refused(data):
    for read in (decode, hash_of):
        with pytest.raises(Undecodable):
            read(data)


def test_stray_bytes_between_markers_are_harmless():
    assert np.array_equal(decode(WHOLE.replace(b"\xff\xdb", b"\1\2\xff\xdb", 1)), decode(WHOLE))


@pytest.mark.parametrize("side", [8000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    png, head = encode(picture(0), "PNG"), b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    at = WHOLE.index(b"\xff\xc0") + 5
    for data in (
        png[:12] + head + struct.pack(">I", zlib.crc32(head)) + png[33:],
        WHOLE[:at] + struct.pack(">HH", side, side) + WHOLE[at + 4 :],
    ):
        assert look_at(data, 50_000_000).verdict.reason == "too many pixels"


SEEDS = [encode(picture(4), form, exif=exif(6)) for form in ("JPEG", "PNG", "WEBP", "GIF", "BMP")]


@settings(max_examples=400)
@given(st.sampled_from(SEEDS), st.dictionaries(st.integers(0, 700), st.integers(0, 255), max_size=4))
def test_an_image_that_the_index_accepts_can_be_read(data, edits):
    damaged = bytearray(data)
    for position, value in edits.items():
        damaged[position % len(data)] = value
    look = look_at(bytes(damaged), 100_000)
    assert look.verdict or decode(bytes(damaged)).shape == (look.height, look.width, 3)


def test_perceptual_hash_joins_most_copies_and_no_strangers():
    hashes = [hash_of(jpeg(seed, 256, 256)) for seed in range(30)]
    copies = [hash_of(encode(picture(seed, 256, 256).resize((200, 200)), quality=85)) for seed in range(30)]
    assert len(set(hashes)) == 30
    assert sum(map(str.__eq__, hashes, copies)) > 15


def test_perceptual_hash_never_changes():
    rows, columns = np.mgrid[:48, :64]
    pattern = Image.fromarray(((rows * rows // 5 + columns * 7 + rows * columns // 9) % 256).astype(np.uint8))
    assert hash_of(encode(pattern, "PNG")) == "84050e2df85357fd"
