import ctypes
import errno
import random
import struct
import subprocess
from fractions import Fraction
from functools import partial

import av
import imageio_ffmpeg
import numpy as np
import pytest

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.outputs.lerobot import codecs
from robo_assets.media.video import container
from robo_assets.media.video.reader import Clip, VideoShape, decode_frames, probe, read_frames
from robo_assets.media.video.resize import resized, resized_planes
from robo_assets.media.video.scanning import scan
from robo_assets.media.video.writer import write_video

FRAMES = 25
ENCODERS = {
    "av1": ("libsvtav1", {"g": "2", "preset": "12", "svtav1-params": "lp=1"}),
    "av1, long GOP": ("libsvtav1", {"g": "16", "preset": "12", "svtav1-params": "lp=1"}),
    "hevc, open GOP": ("libx265", {"g": "4", "x265-params": "log-level=none:pools=none:b-adapt=0"}),
    "h264, B-frames": ("libx264", {"g": "8", "x264-params": "b-adapt=0:open-gop=1"}),
}


def textured(count, height=64, width=96):
    texture = np.random.default_rng(0).integers(0, 256, (height // 4, width // 4 + count, 3), np.uint8)
    texture = texture.repeat(4, axis=0).repeat(4, axis=1)
    return [texture[:, 3 * number : 3 * number + width].copy() for number in range(count)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for name, (codec, options) in ENCODERS.items():
        write_video(folder / name, textured(FRAMES), Fraction(15), codec, options)
    return {name: folder / name for name in ENCODERS}


def every_frame(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def packet_ranges(path):
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def overwritten(path, folder, position, data):
    content = bytearray(path.read_bytes())
    content[position : position + len(data)] = data
    (folder / "damaged.mp4").write_bytes(content)
    return folder / "damaged.mp4"


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("step", [1, 2, 3, 7])
def test_kept_frames_equal_those_of_a_full_decode(files, name, step):
    expected = every_frame(files[name])
    assert np.array_equal(list(read_frames(Clip(files[name], FRAMES), step)), expected[::step])
    for start, end in [(0, 5), (5, 14), (7, 8), (15, FRAMES)]:
        for drift in (-1e-4, 1e-4):
            clip = Clip(files[name], end - start, (start / 15 + drift, end / 15 + drift))
            assert np.array_equal(list(read_frames(clip, step)), expected[start:end:step])


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("wanted", [10, FRAMES - 1, FRAMES + 1, 97])
def test_a_wrong_frame_count_names_both(files, name, wanted):
    with pytest.raises(BadInput, match=f"has {FRAMES} frames; wanted {wanted}"):
        list(read_frames(Clip(files[name], wanted), 3))


@pytest.mark.parametrize("name", ENCODERS)
def test_a_span_that_runs_past_the_end_is_refused(files, name):
    with pytest.raises(BadInput, match=r"has 5 frames between .* wanted 10"):
        list(read_frames(Clip(files[name], 10, (20 / 15, 2.0)), 3))
    with pytest.raises(BadInput, match="has 0 frames"):
        list(read_frames(Clip(files[name], 15, (1e15, 1e15 + 1)), 3))


@pytest.mark.parametrize("name", ENCODERS)
def test_damage_to_a_needed_frame_is_refused(files, tmp_path, name):
    position, size = packet_ranges(files[name])[0]
    damaged = overwritten(files[name], tmp_path, position + size * 2 // 3, bytes(size // 6))
    with pytest.raises(BadInput, match=r"damaged\.mp4 is .*corrupt"):
        list(read_frames(Clip(damaged, FRAMES), 3))


def test_a_neighbours_damage_is_not_this_clips(files, tmp_path):
    position, size = packet_ranges(files["av1"])[8]
    damaged = overwritten(files["av1"], tmp_path, position + size // 2, bytes(64))
    for decode_all in (False, True):
        assert len(list(read_frames(Clip(damaged, 8, (0, 8 / 15)), 3, decode_all))) == 3
        assert len(list(read_frames(Clip(damaged, 9, (10 / 15, 19 / 15)), 3, decode_all))) == 3


def test_a_hole_is_found_even_in_a_frame_that_no_output_needs(files, tmp_path):
    position, size = packet_ranges(files["av1"])[4]
    with pytest.raises(BadInput, match="corrupt"):
        list(read_frames(Clip(overwritten(files["av1"], tmp_path, position + size // 2, bytes(64)), FRAMES), 3))


def test_other_damage_there_changes_no_frame_and_is_found_by_decoding_all(files, tmp_path):
    position, size = packet_ranges(files["av1"])[4]
    clip = Clip(overwritten(files["av1"], tmp_path, position + size // 2, random.Random(0).randbytes(64)), FRAMES)
    assert np.array_equal(list(read_frames(clip, 3)), every_frame(files["av1"])[::3])
    with pytest.raises(BadInput, match="corrupt"):
        list(read_frames(clip, 3, decode_all=True))


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.97])
@pytest.mark.parametrize("index_first", [False, True])
def test_a_truncated_file_is_refused(files, tmp_path, share, index_first):
    path = tmp_path / "cut.mp4"
    options = {"movflags": "faststart"} if index_first else {}
    with av.open(files["h264, B-frames"]) as source, av.open(path, "w", options=options) as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux(video=0) if packet.size):
            packet.stream = stream
            copy.mux(packet)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(BadInput, match=r"cut\.mp4"):
        list(read_frames(Clip(path, FRAMES), 3))


@pytest.mark.parametrize("name", ENCODERS)
def test_a_mangled_index_gives_frames_or_a_reject(files, tmp_path, name):
    content, chance, refused = files[name].read_bytes(), random.Random(1), 0
    for _ in range(100):
        position = chance.randrange(content.rindex(b"moov"), len(content))
        damaged = overwritten(files[name], tmp_path, position, chance.randbytes(2))
        try:
            assert len(list(read_frames(Clip(damaged, 10, (1 / 3, 1.0)), 3))) == 4
        except BadInput:
            refused += 1
    assert refused


def test_an_absurd_count_in_the_index_is_not_taken_for_lack_of_memory(files, tmp_path):
    damaged = overwritten(files["av1"], tmp_path, files["av1"].read_bytes().rindex(b"stts") + 8, b"\x7f\xff")
    with pytest.raises(BadInput, match="impossible sizes"):
        list(read_frames(Clip(damaged, FRAMES)))


def test_an_offset_that_no_file_can_have_is_not_taken_for_a_failing_disk(files, tmp_path):
    content = bytearray(files["av1"].read_bytes())
    start = content.rindex(b"stco") - 4
    content[start : start + 20] = struct.pack(">I4sIIQ", 24, b"co64", 0, 1, 2**62)
    for outer in (b"moov", b"trak", b"mdia", b"minf", b"stbl"):
        at = content.rindex(outer) - 4
        struct.pack_into(">I", content, at, int.from_bytes(content[at : at + 4]) + 4)
    (tmp_path / "far.mp4").write_bytes(content)
    with pytest.raises(BadInput, match=r"far\.mp4"):
        list(read_frames(Clip(tmp_path / "far.mp4", FRAMES)))


def test_a_playlist_cannot_lead_to_another_file(files, tmp_path):
    (tmp_path / "other.mp4").write_bytes(files["av1"].read_bytes())
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(BadInput, match="wanted an MP4 video"):
        list(read_frames(Clip(tmp_path / "list.mp4", FRAMES)))


def test_oversized_frames_are_refused(files, monkeypatch):
    monkeypatch.setattr(container, "MAX_PIXELS", 64 * 64)
    with pytest.raises(BadInput, match="96x64; wanted at most 4,096 pixels"):
        list(read_frames(Clip(files["av1"], FRAMES)))


@pytest.mark.parametrize("good_reads", [0, 1, 2])
def test_a_failing_disk_is_not_bad_input(files, monkeypatch, good_reads):
    class Failing(container.VideoFile):
        reads = 0

        def read(self, size):
            self.reads += 1
            if self.reads > good_reads:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(min(size, 4096))

    monkeypatch.setattr(container, "VideoFile", Failing)
    with pytest.raises(OSError, match="Input/output error"):
        list(read_frames(Clip(files["av1"], FRAMES), 3))


def test_a_full_disk_is_an_os_error():
    with pytest.raises(OSError) as caught:
        write_video("/dev/full", textured(FRAMES), Fraction(5), "libx264", {})
    assert caught.value.errno == errno.ENOSPC


@pytest.mark.parametrize("size", [(64, 96), (224, 224)])
@pytest.mark.parametrize("encoder", [*codecs.ENCODERS.values(), ENCODERS["h264, B-frames"], ("libx264", {"qp": "20"})])
def test_a_video_does_not_depend_on_what_was_in_memory(tmp_path, encoder, size):
    mallopt, m_perturb, written = ctypes.CDLL(None).mallopt, -6, set()
    try:
        for filling in (0x01, 0x7F, 0xAA):
            mallopt(m_perturb, filling)
            write_video(tmp_path / "a", textured(6, *size), Fraction(10), *encoder)
            written.add((tmp_path / "a").read_bytes())
    finally:
        mallopt(m_perturb, 0)
    assert len(written) == 1


def test_written_videos_are_repeatable_and_have_their_rate(tmp_path):
    for name in "ab":
        write_video(tmp_path / name, textured(7), Fraction(20, 3), "libx264", {"qp": "20"})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert probe(tmp_path / "a") == probe(tmp_path / "a", decode=True) == VideoShape(7, 64, 96, Fraction(20, 3))


@pytest.mark.parametrize("source", [(180, 320), (192, 320), (241, 320), (256, 256), (480, 640)])
def test_resizing_is_within_one_level_of_torch_and_as_dark(source):
    import torch

    frames = np.random.default_rng(0).integers(0, 256, (2, *source, 3), np.uint8)
    scaled = torch.from_numpy(frames).permute(0, 3, 1, 2) / 255 * 2 - 1
    stretched = torch.nn.functional.interpolate(scaled, (192, 320), mode="bilinear")
    expected = ((stretched / 2 + 0.5).clamp(0, 1) * 255).to(torch.uint8).permute(0, 2, 3, 1).numpy()
    difference = np.stack([frame.astype(int) for frame in resized(frames, (192, 320))]) - expected
    assert np.abs(difference).max() <= 1
    assert abs(difference.mean()) < 0.3


@pytest.mark.parametrize("size", [(64, 96), (72, 96), (80, 120)])
@pytest.mark.parametrize("tags", [{}, {"colorspace": "bt709"}, {"color_range": "pc"}], ids=str)
def test_resizing_the_planes_gives_the_colours_of_resizing_in_rgb(tmp_path, size, tags):
    ramps = np.linspace(np.linspace((40, 200, 60), (200, 60, 40), 96), np.linspace((60, 40, 200), (200,) * 3, 96), 64)
    write_video(tmp_path / "source", [ramps.astype(np.uint8)] * 6, Fraction(15), "libx264", {"qp": "4", **tags})
    clip, found = Clip(tmp_path / "source", 6), []
    for frames in (resized(read_frames(clip), size), resized_planes(decode_frames(clip, 1, False), size)):
        write_video(tmp_path / "result", frames, Fraction(5), "libx264", {"qp": "0"})
        found.append(every_frame(tmp_path / "result").astype(int))
    # To change the matrix, FFmpeg goes through RGB itself, and darkens a second time.
    assert abs(np.mean(found[0] - found[1])) < (2.5 if "colorspace" in tags else 1)
    assert np.abs(found[0] - found[1]).mean() < 3


def remuxed(path, target, change):
    with av.open(path) as source, av.open(target, "w", format="mp4") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0], opaque=True)
        change(stream)
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    return target


@pytest.mark.parametrize("name", ["av1", "h264, B-frames"])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_turned_and_mirrored_as_ffmpeg_shows_them(files, tmp_path, name, degrees, mirrored):
    path = remuxed(files[name], tmp_path / "turned.mp4", lambda stream: stream.set_display_rotation(degrees, mirrored))
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-i", path, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    size = (96, 64) if degrees % 180 else (64, 96)
    shown = np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, np.uint8)
    shown = shown.reshape(FRAMES, *size, 3)[::3].astype(int)
    assert np.abs(np.stack(list(read_frames(Clip(path, FRAMES), 3))) - shown).mean() < 1
    luma = np.stack(list(resized_planes(decode_frames(Clip(path, FRAMES), 3, False), size)))[:, : size[0]]
    assert np.corrcoef(luma.ravel(), (shown @ [0.299, 0.587, 0.114]).ravel())[0, 1] > 0.99


@pytest.mark.parametrize("name", ["av1", "h264, B-frames"])
def test_clips_have_one_digest_only_if_they_show_the_same_pixels(files, tmp_path, name):
    changes = {
        "plain": lambda stream: None,
        "upright": lambda stream: stream.set_display_rotation(0),
        "turned": lambda stream: stream.set_display_rotation(180),
        "sideways": lambda stream: stream.set_display_rotation(90),
        "mirrored": lambda stream: stream.set_display_rotation(0, True),
        "BT.709": partial(tag_colours, matrix=1, levels=1),
        "full range": partial(tag_colours, matrix=6, levels=2),
    }
    clips = [Clip(remuxed(files[name], tmp_path / key, change), FRAMES) for key, change in changes.items()]
    seen = {(scan(clip).digest, next(read_frames(clip)).tobytes()) for clip in clips}
    assert len(seen) == len(dict(seen)) == len({pixels for _, pixels in seen}) >= 5
    assert [scan(clip).stands_alone for clip in clips[:5]] == [True, True, False, False, False]


def tag_colours(stream, matrix, levels):
    context = stream.codec_context
    context.colorspace, context.color_range, context.color_primaries, context.color_trc = matrix, levels, 1, 1


def test_a_slanted_video_is_refused(files, tmp_path):
    path = remuxed(files["av1"], tmp_path / "slanted.mp4", lambda stream: stream.set_display_rotation(30))
    with pytest.raises(BadInput, match="wanted a multiple of 90"):
        list(read_frames(Clip(path, FRAMES)))


def test_tags_that_are_not_utf8_do_no_harm(files, tmp_path):
    def tag(stream):
        stream.metadata["handler_name"] = stream.container.metadata["title"] = "camXra"

    path = remuxed(files["av1"], tmp_path / "tagged.mp4", tag)
    assert path.read_bytes().count(b"camXra") == 2
    path.write_bytes(path.read_bytes().replace(b"camXra", b"cam\xe9ra"))
    assert len(list(read_frames(Clip(path, FRAMES)))) == FRAMES


@pytest.mark.parametrize("name", ENCODERS)
def test_extra_frames_are_passed_over_only_at_the_stated_rate(files, name):
    assert np.array_equal(list(read_frames(Clip(files[name], 10, None, 15), 3)), every_frame(files[name])[:10:3])
    with pytest.raises(BadInput, match="has 15 frames a second; wanted 6"):
        list(read_frames(Clip(files[name], 10, None, 6)))
