"""What is copied from the source is sound, and is copied again when the source shows other pixels."""

import json
import shutil
from fractions import Fraction

import av
import cv2
import h5py
import numpy as np
import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.episodes.outputs.lerobot.codecs import ENCODERS
from robo_assets.episodes.outputs.lerobot.colours import colour_statistics, count_colours, decode_colours
from robo_assets.media.video.reader import Clip
from robo_assets.media.video.scanning import scan
from robo_assets.media.video.writer import write_video
from robo_assets_tests.episodes.hdf5_files import write_aloha_task
from robo_assets_tests.episodes.recordings import AV1, FPS, H264, decoded, manifest_of, pictures, record, recordings
from robo_assets_tests.media.test_video import overwritten, packet_ranges, remuxed, textured
from robo_assets_tests.support import build, configure


def decodes_cleanly(path):
    try:
        with av.open(path) as video:
            video.streams.video[0].thread_count = 1
            return not any(frame.is_corrupt for frame in video.decode(video=0))
    except av.FFmpegError:
        return False


def flip_a_byte(path, packet):
    """One that FFmpeg notices. H.264's decoder then paints over it, and AV1's stops."""
    whole, (start, size) = path.read_bytes(), packet_ranges(path)[packet]
    for place in range(start + size - 1, start + 4, -1):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        if not decodes_cleanly(path):
            return
    raise AssertionError("every flip passes for sound video")


def with_damaged_video(raw, codec):
    """Episode 1's fourth packet is damaged, which no sampled frame needs."""
    for number in (0, 1):
        record(raw, number, codec=codec)
    write_video(raw / "1/wrist.mp4", textured(10), Fraction(FPS), *codec)
    flip_a_byte(raw / "1/wrist.mp4", 3)


@pytest.mark.parametrize(("codec", "output"), [(AV1, "lerobot"), (AV1, "lerobot_v21"), (H264, "lerobot")])
def test_one_flipped_byte_in_copied_video_rejects_that_episode(tmp_path, codec, output):
    with_damaged_video(tmp_path / "raw", codec)
    report = build(recordings(tmp_path / "raw", tmp_path / "out", output=output))
    (reject,) = report.steps["measures"].rejects
    assert reject.item == "1" and "wrist.mp4" in reject.reason
    assert list(manifest_of(tmp_path / "out").index) == ["0"]
    assert all(map(decodes_cleanly, (tmp_path / "out/videos").rglob("*.mp4")))


def test_what_was_copied_unseen_is_checked_once_and_neither_encoded_again_nor_lost(tmp_path, monkeypatch):
    raw, out = tmp_path / "raw", tmp_path / "out"
    with_damaged_video(raw, AV1)
    record(raw, 2, codec=AV1)
    with monkeypatch.context() as earlier:
        earlier.setattr("robo_assets.episodes.measures.step._COPIED", {})
        build(recordings(raw, out))
    assert len(manifest_of(out)) == 3
    shutil.rmtree(raw / "2")
    report = build(recordings(raw, out))
    assert report.steps["videos"].built == 0 and list(manifest_of(out).index) == ["0", "2"]


def test_a_damaged_keyframe_that_is_copied_on_trust_is_blamed_on_the_raw_file(tmp_path):
    for number in (0, 1):
        record(tmp_path / "raw", number, codec=AV1)
    video = tmp_path / "raw/1/wrist.mp4"
    for keyframe, _ in packet_ranges(video)[::2]:
        overwritten(video, tmp_path, keyframe, b"no header here").replace(video)
    (reject,) = build(recordings(tmp_path / "raw", tmp_path / "out", measure_pictures=False)).steps["videos"].rejects
    assert "raw/1/wrist.mp4" in reject.reason


def test_statistics_of_clips_copied_on_trust_are_close_and_are_made_anew_once_pictures_are_measured(tmp_path):
    def statistics(out, **settings):
        build(recordings(tmp_path / "raw", tmp_path / out, **settings))
        return json.loads((tmp_path / out / "meta/stats.json").read_text())["observation.images.front"]

    record(tmp_path / "raw", 0, codec=AV1)
    rough, measured = statistics("out", measure_pictures=False), statistics("new")
    assert rough != measured and np.allclose(rough["mean"], measured["mean"], atol=0.01)
    assert statistics("out") == measured


def test_video_with_few_keyframes_is_copied_and_the_report_gives_its_cost_and_the_remedy(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    record(raw, 4, codec=AV1)
    write_video(raw / "4/wrist.mp4", pictures(0, 13), Fraction(FPS), "libx264", {"g": "250", "sc_threshold": "0"})
    (warning,) = [text for text in build(recordings(raw, out)).all_warnings if "keyframes" in text]
    assert "of observation.images.wrist is" in warning and "decodes 7 frames" in warning
    assert "copy_video = false" in warning
    (video,) = out.glob("videos/*wrist/*/*.mp4")
    assert np.array_equal(decoded(video), decoded(raw / "4/wrist.mp4"))
    assert "keyframes" not in str(build(recordings(raw, out, copy_video=False)).all_warnings)
    for video in out.glob("videos/*/*/*.mp4"):
        found = scan(Clip(video, 13))
        assert found.format.codec == "h264" and found.packets.is_keyframe[::2].all()


@pytest.mark.parametrize("levels", [[90] * 16, [20] * 2 + [240] * 4 + [90] * 10], ids=["alike", "unlike"])
def test_a_clips_colours_are_those_of_its_frames(tmp_path, levels):
    frames = [np.full((32, 32, 3), (level, 60, 200), np.uint8) for level in levels]
    write_video(tmp_path / "clip", frames, Fraction(FPS), *ENCODERS["h264"])
    found = colour_statistics(decode_colours(count_colours(tmp_path / "clip")))
    assert np.allclose(found["mean"].ravel() * 255, np.mean(frames, axis=(0, 1, 2)), atol=4) and found["count"] == [8]


def cut_short(image):
    return image[: len(image) * 3 // 4] + b"\xff\xd9"


def with_a_wrong_checksum(image):
    """Of its pixels' chunk, which comes just before the 12 bytes of the last."""
    return image[:-13] + bytes([image[-13] ^ 1]) + image[-12:]


@pytest.mark.parametrize(("suffix", "damage"), [(".jpg", cut_short), (".png", with_a_wrong_checksum)])
def test_a_damaged_image_that_would_be_copied_rejects_that_episode(tmp_path, suffix, damage):
    write_aloha_task(tmp_path / "raw", 2, jpeg="vlen")
    with h5py.File(tmp_path / "raw/episode_1.hdf5", "a") as file:
        image = cv2.imencode(suffix, textured(1, 48, 64)[0])[1].tobytes()
        file["observations/images/cam_high"][3] = np.frombuffer(damage(image), np.uint8)
    settings = {"output": "rlds", "fps": 50, "swap_colours": False}
    report = build(configure(EpisodesDataset, tmp_path / "raw", tmp_path / "out", **settings))
    (reject,) = report.steps["measures"].rejects
    assert "episode_1.hdf5" in reject.reason and "cam_high, frame 3 is damaged" in reject.reason


def test_correcting_a_videos_rotation_makes_its_clip_again(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    record(raw, 0)
    stored = shutil.copy(raw / "0/wrist.mp4", tmp_path)
    upright = decoded(stored).astype(int)
    for degrees, wanted in ((0, upright), (180, upright[:, ::-1, ::-1]), (0, upright)):
        remuxed(stored, raw / "0/wrist.mp4", lambda stream, degrees=degrees: stream.set_display_rotation(degrees))
        build(recordings(raw, out, output="lerobot_v21"))
        (clip,) = out.glob("videos/*/*wrist/*.mp4")
        assert np.abs(decoded(clip) - wanted).mean() < 3
