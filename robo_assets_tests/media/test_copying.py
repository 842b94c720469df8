"""Our own reading and writing of MP4's index, with FFmpeg as the judge."""

import random
from contextlib import suppress
from fractions import Fraction
from itertools import product

import av
import numpy as np
import pytest

from robo_assets.engine.errors import BadInput
from robo_assets.media.video.copying import copy_clip, join_videos
from robo_assets.media.video.mp4_index import UnusualIndex
from robo_assets.media.video.reader import Clip, VideoShape, probe, read_frames
from robo_assets.media.video.scanning import scan, scan_by_index, scan_by_packet
from robo_assets.media.video.writer import write_video
from robo_assets_tests.media.test_video import (  # noqa: F401
    ENCODERS,
    FRAMES,
    every_frame,
    files,
    overwritten,
    packet_ranges,
    remuxed,
    tag_colours,
    textured,
)

# ruff: noqa: F811

NTSC = Fraction(30000, 1001)


def outline(found):
    packets = found.packets
    places = [each.tolist() for each in (packets.offsets, packets.sizes, packets.order, packets.is_keyframe)]
    return found.digest, found.parameters, found.description, found.stands_alone, found.has_hole, places


def rewritten(path, target, options, shift=0, with_sound=False):
    with av.open(path) as source, av.open(target, "w", format="mp4", options=options) as copy:
        sound = copy.add_stream("aac", rate=8000, layout="mono") if with_sound else None
        stream = copy.add_stream_from_template(source.streams.video[0], opaque=True)
        for number, packet in enumerate(packet for packet in source.demux(video=0) if packet.size):
            packet.stream, packet.pts, packet.dts = stream, packet.pts + shift, packet.dts + shift
            copy.mux(packet)
            if sound:
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 533), np.float32), "fltp", "mono")
                silence.sample_rate, silence.pts = 8000, 533 * number
                copy.mux(sound.encode(silence))
    return target


@pytest.mark.parametrize("name", ENCODERS)
def test_the_index_gives_what_ffmpeg_gives_for_a_whole_file_and_any_span(files, name):
    whole = Clip(files[name], FRAMES)
    assert outline(scan_by_index(whole)) == outline(scan_by_packet(whole))
    read_by_index = 0
    for start, frames in product((0, 3, 4, 8, 16), (1, 8, 9)):
        clip = Clip(files[name], frames, (start / 15 + 1e-4, (start + frames) / 15 - 1e-4))
        with suppress(UnusualIndex):
            assert outline(scan_by_index(clip)) == outline(scan_by_packet(clip))
            read_by_index += 1
    assert 0 < read_by_index < 15


@pytest.mark.parametrize("name", ["av1", "h264, B-frames"])
@pytest.mark.parametrize(
    ("options", "with_sound"),
    [({}, True), ({"movflags": "frag_keyframe+delay_moov"}, False), ({"movflags": "negative_cts_offsets"}, False)],
    ids=["with sound", "in fragments", "negative delays"],
)
def test_other_layouts_have_the_same_digest_and_the_same_copy(files, tmp_path, name, options, with_sound):
    other = rewritten(files[name], tmp_path / "other", options, with_sound=with_sound)
    results = set()
    for clip in (Clip(rewritten(files[name], tmp_path / "plain", {}), FRAMES), Clip(other, FRAMES)):
        assert scan(clip).stands_alone and copy_clip(clip, scan(clip), tmp_path / "copy", Fraction(15))
        results.add((scan(clip).digest, (tmp_path / "copy").read_bytes()))
    assert len(results) == 1


def test_frames_that_an_edit_list_hides_are_not_copied(files, tmp_path):
    trimmed = rewritten(files["av1"], tmp_path / "trimmed", {}, shift=-3 * 1024)
    assert not scan(Clip(trimmed, FRAMES - 3)).stands_alone
    with pytest.raises(BadInput, match=f"has {FRAMES - 3} frames"):
        scan(Clip(trimmed, FRAMES))


@pytest.mark.parametrize("name", ENCODERS)
def test_joined_clips_show_each_frame_at_its_time(files, tmp_path, name):
    clip, copy, joined = Clip(files[name], FRAMES), tmp_path / "copy", tmp_path / "joined"
    write_video(tmp_path / "short", textured(3), Fraction(15), *ENCODERS[name])
    copy_clip(clip, scan(clip), copy, NTSC)
    parts = [copy, tmp_path / "short", files[name]]
    join_videos(parts, joined, NTSC)
    wanted = np.concatenate([every_frame(path) for path in [files[name], *parts[1:]]])
    assert np.array_equal(every_frame(joined), wanted) and probe(joined) == VideoShape(len(wanted), 64, 96, NTSC)
    with av.open(joined) as video:
        times = [frame.pts * frame.time_base for frame in video.decode(video=0)]
    assert times == [number / NTSC for number in range(len(wanted))]
    last = Clip(joined, FRAMES, (float(times[-FRAMES]), float(len(wanted) / NTSC)))
    assert np.array_equal(list(read_frames(last)), wanted[-FRAMES:]) and scan(last).digest == scan(clip).digest


def test_a_copy_keeps_its_colour_tags_and_shares_no_file_with_untagged_clips(files, tmp_path):
    tagged = Clip(remuxed(files["av1"], tmp_path / "tagged", lambda stream: tag_colours(stream, 1, 2)), FRAMES)
    copy_clip(tagged, scan(tagged), tmp_path / "copy", Fraction(15))
    assert np.array_equal(every_frame(tmp_path / "copy"), every_frame(tagged.path))
    assert scan(tagged).parameters != scan(Clip(files["av1"], FRAMES)).parameters


@pytest.mark.parametrize("filler", [b"\x00", b"\xff"])
def test_a_hole_is_found_wherever_it_starts(files, tmp_path, filler):
    position, size = packet_ranges(files["av1"])[4]
    for start in range(position + size // 2, position + size // 2 + 8):
        assert scan(Clip(overwritten(files["av1"], tmp_path, start, filler * 16), FRAMES)).has_hole
    assert not scan(Clip(overwritten(files["av1"], tmp_path, start, b"." + filler * 15 + b"."), FRAMES)).has_hole


def test_a_mangled_index_gives_a_scan_or_a_reject(files, tmp_path):
    content, chance, refused = files["h264, B-frames"].read_bytes(), random.Random(2), 0
    for _ in range(200):
        position = chance.randrange(content.rindex(b"moov"), len(content))
        damaged = overwritten(files["h264, B-frames"], tmp_path, position, chance.randbytes(2))
        try:
            assert len(scan(Clip(damaged, FRAMES)).packets) == FRAMES
        except BadInput:
            refused += 1
    assert 0 < refused < 200
