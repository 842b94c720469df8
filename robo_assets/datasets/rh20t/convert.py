"""What happens in a worker: writing one camera's episode, or checking a file that claims to be it."""

from collections.abc import Iterator
from contextlib import closing
from itertools import compress
from pathlib import Path

import cv2
import numpy as np

from robo_assets.datasets.rh20t.episode import CameraRecording, align, read_episode
from robo_assets.datasets.rh20t.frames import JpegEncoder, decode
from robo_assets.datasets.rh20t.loader_rules import OPTIONAL_WIDTHS, read_steps
from robo_assets.datasets.rh20t.moments import Moments
from robo_assets.datasets.rh20t.parts import RECORD, SUMMARISED_FEATURES
from robo_assets.datasets.rh20t.settings import Rh20tSettings
from robo_assets.engine.errors import BadInput, counted
from robo_assets.engine.step import Job
from robo_assets.episodes.sources.rh20t.logs import Logs
from robo_assets.episodes.sources.rh20t.tree import DEGREES_OF_FREEDOM, SceneCamera
from robo_assets.formats.tfrecord import Value, write_record
from robo_assets.media.video.frame_runs import in_runs

# Mean difference, in grey levels, that another build of FFmpeg or libjpeg may make to the same frame.
_SAME_FRAME_TOLERANCE = 2.0
_START_OF_SCAN = b"\xff\xda"


def check_alignment(job: Job[SceneCamera], settings: Rh20tSettings) -> None:
    align(settings.raw, job.item.source, Logs(job.scratch), settings.max_unmatched_share)


def build_record(job: Job[SceneCamera], settings: Rh20tSettings) -> None:
    target = job.output(RECORD)
    episode, encoder = _begin(job.item.source, settings, Logs(job.scratch))
    _write(target, episode, encoder)
    _account(job, episode, encoder)


def adopt_record(job: Job[SceneCamera], settings: Rh20tSettings) -> None:
    episode, encoder = _begin(job.item.source, settings, Logs(job.scratch))
    _verify(job.output(RECORD), episode, encoder)
    _account(job, episode, encoder)


def _begin(camera: SceneCamera, settings: Rh20tSettings, logs: Logs) -> tuple[CameraRecording, JpegEncoder]:
    widths = {"joint": DEGREES_OF_FREEDOM[camera.scene.configuration], **OPTIONAL_WIDTHS}
    logs.share_out({settings.raw / camera.scene.log_file(name): width for name, width in widths.items()})
    alignment = align(settings.raw, camera, logs, settings.max_unmatched_share)
    episode = read_episode(settings.raw, camera, logs, alignment, settings.quaternion_order)
    return episode, JpegEncoder(settings.width, settings.height, settings.jpeg_quality)


def _account(job: Job[SceneCamera], episode: CameraRecording, encoder: JpegEncoder) -> None:
    times = episode.alignment.times
    job.count(RECORD, **episode.counts)
    if encoder.enlarged:
        job.count(RECORD, enlarged_frames=len(times))
    job.record(RECORD, seconds=int(np.ptp(times)) / 1000, logged_cameras=episode.logged_cameras)
    for name in SUMMARISED_FEATURES:
        rows = episode.vectors[name]
        present = rows[~np.isnan(rows[:, 0])]
        if len(present):
            job.record(RECORD, **{name: Moments.of(present).as_json()})


def _write(target: Path, episode: CameraRecording, encoder: JpegEncoder) -> None:
    is_step, steps, frames = episode.alignment.is_step, _steps_without_images(episode), 0
    with open(target, "wb", buffering=1 << 20) as file, closing(decode(episode.video)) as decoded:
        for run in in_runs(decoded):
            images = [encoder.encode(frame) for frame in compress(run, is_step[frames:])]
            for image in images:
                write_record(file, {**next(steps), "image": image})
            frames += len(run)
    if frames != len(is_step):
        found = f"{counted(frames, 'frames')} for {counted(len(is_step), 'timestamps')}"
        raise BadInput(f"{episode.video} has {found}, so they cannot be matched")


def _verify(found: Path, episode: CameraRecording, encoder: JpegEncoder) -> None:
    """`BadInput` unless `found` has exactly this episode's state, and images made from its video in this way."""
    with closing(decode(episode.video)) as decoded:
        first_frame = next(compress(decoded, episode.alignment.is_step), None)
        if first_frame is None:
            raise BadInput(f"{episode.video} ends before its first step")
        first_image = encoder.encode(first_frame)
    # A JPEG's header holds its size, its subsampling and the tables that its quality gives.
    header = first_image[: first_image.index(_START_OF_SCAN)]
    wanted_steps = _steps_without_images(episode)
    for number, step in enumerate(read_steps(found)):
        image, wanted = step.pop("image"), next(wanted_steps, {})
        if step.keys() != wanted.keys() or not all(_equal(step[name], wanted[name]) for name in step):
            raise BadInput(f"{found}, record {number}: its state or instruction is not what the raw files give")
        if not (isinstance(image, bytes) and image.startswith(header)):
            raise BadInput(f"{found}, record {number}: the image has another size or JPEG quality than the settings")
        if number == 0 and not _look_alike(image, first_image):
            raise BadInput(f"{found} does not begin with the first step of {episode.video}")


def _steps_without_images(episode: CameraRecording) -> Iterator[dict[str, Value]]:
    text, count = episode.instruction.encode(), len(episode.alignment.times)
    present = {name: ~np.isnan(rows[:, 0]) for name, rows in episode.vectors.items()}
    for index in range(count):
        vectors = {name: rows[index] for name, rows in episode.vectors.items() if present[name][index]}
        yield {**vectors, "instruction": text, "terminate_episode": int(index == count - 1)}


def _equal(found: Value, wanted: Value) -> bool:
    return np.array_equal(found, wanted) if isinstance(wanted, np.ndarray) else found == wanted


def _look_alike(*jpegs: bytes) -> bool:
    one, other = (cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) for jpeg in jpegs)
    return one is not None and other is not None and cv2.absdiff(one, other).mean() <= _SAME_FRAME_TOLERANCE
