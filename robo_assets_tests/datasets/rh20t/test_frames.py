import random

import av
import cv2
import numpy as np
import pytest

from robo_assets.datasets.rh20t.frames import JpegEncoder, decode
from robo_assets.engine.errors import BadInput
from robo_assets.media.video import container


def write_colours(path, size=(64, 36), codec="libx264", count=3, **tags):
    blocks = np.random.default_rng(0).integers(0, 256, (count, 9, 16, 3), np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, width=size[0], height=size[1])
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for block in blocks:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(block, size), format="rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    "video",
    [
        {"size": (640, 360)},
        {"size": (320, 180)},
        {"size": (1280, 720), "codec": "mpeg4"},
        {"size": (640, 360), "colorspace": 1, "color_primaries": 1, "color_trc": 1},
        {"size": (640, 360), "color_range": 2},
    ],
)
def test_jpegs_are_those_of_opencv(tmp_path, video):
    path = write_colours(tmp_path / "color.mp4", **video)
    capture, encoder = cv2.VideoCapture(str(path)), JpegEncoder(640, 360, 95)
    wanted = [cv2.imencode(".jpg", cv2.resize(capture.read()[1], (640, 360)))[1].tobytes() for _ in range(3)]
    assert [encoder.encode(frame) for frame in decode(path)] == wanted


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_a_hole_in_a_download_is_noticed_wherever_it_falls(tmp_path, codec):
    path = write_colours(tmp_path / "color.mp4", (320, 180), codec, count=12)
    whole = path.read_bytes()
    for at in random.Random(0).sample(range(900, whole.index(b"moov") - 500), 60):
        path.write_bytes(whole[:at] + bytes(400) + whole[at + 400 :])
        with pytest.raises(BadInput, match=r"color\.mp4"):
            list(decode(path))


def test_an_index_that_asks_for_too_much_memory_is_told_from_a_lack_of_memory(tmp_path, monkeypatch):
    path = write_colours(tmp_path / "color.mp4")
    path.write_bytes(path.read_bytes().replace(b"stts\0\0\0\0\0", b"stts\0\0\0\0\xff"))
    with pytest.raises(BadInput, match="truncated or corrupt"):
        list(decode(path))
    monkeypatch.setattr(container, "_AMPLE_MEMORY", 2**60)
    with pytest.raises(MemoryError):
        list(decode(path))


def test_fuzzed_videos_decode_or_are_refused(tmp_path):
    path, chance, refused = write_colours(tmp_path / "color.mp4"), random.Random(0), 0
    whole = path.read_bytes()
    for _ in range(300):
        data = bytearray(whole)
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.choice([0, 0x7F, 0xFF, chance.randrange(256)])
        path.write_bytes(data)
        try:
            for frame in decode(path):
                JpegEncoder(64, 36, 95).encode(frame)
        except BadInput:
            refused += 1
    assert 0 < refused < 300
