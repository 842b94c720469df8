import av
import pytest

from robo_assets.media.video.frame_runs import in_runs


@pytest.mark.parametrize(
    ("size", "count", "lengths"),
    [
        ((320, 180), 0, []),
        ((320, 180), 32, [16, 16]),
        ((640, 360), 35, [16, 16, 3]),
        ((1280, 720), 9, [4, 4, 1]),
        ((4096, 2304), 2, [1, 1]),
    ],
)
def test_runs_keep_every_frame_in_order_and_are_shorter_for_larger_frames(size, count, lengths):
    frames = [av.VideoFrame(*size) for _ in range(count)]
    runs = [list(run) for run in in_runs(frames)]
    assert [len(run) for run in runs] == lengths
    assert [frame for run in runs for frame in run] == frames
