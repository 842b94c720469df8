"""The measures of an episode's numbers: a function for each."""

import numpy as np

from robo_assets.episodes.align import SYNC
from robo_assets.episodes.clock import steps_in_seconds
from robo_assets.episodes.measures.findings import MeasureFindings, runs
from robo_assets.episodes.measures.motion import Motion, largest_steps
from robo_assets.episodes.record import Episode, Schema


def measure_numbers(schema: Schema, episode: Episode, motion: Motion) -> MeasureFindings:
    found = MeasureFindings({"seconds": len(episode) / motion.fps})
    success = episode.metadata.get("success")
    if isinstance(success, bool):
        found.values["failed"] = int(not success)
    if schema.clock and len(episode) > 1:
        _gap(episode.columns[schema.clock], schema.clock, motion.fps, found)
    _sync(episode, found)
    if motion.pose.names and len(episode) > 1:
        for measure in (_idle, _spike, _roughness, _constant, _stuck):
            measure(motion, found)
    return found


def _sync(episode: Episode, found: MeasureFindings) -> None:
    """Other sources pass on whatever metadata their files have, so the key may mean something else."""
    streams = episode.metadata.get(SYNC)
    if not isinstance(streams, dict):
        return
    for measure in ("age_ms", "dropped_frames"):
        values = [stream.get(measure) for stream in streams.values() if isinstance(stream, dict)]
        numbers = [value for value in values if isinstance(value, int | float)]
        if numbers:
            found.values[measure] = max(numbers)


def _idle(motion: Motion, found: MeasureFindings) -> None:
    moving, steps = np.flatnonzero(motion.is_moving), len(motion.is_moving)
    found.values["idle_share"] = 1 - len(moving) / steps
    found.values["idle_start_seconds"] = moving.min(initial=steps) / motion.fps
    found.values["idle_end_seconds"] = (steps - 1 - moving.max(initial=-1)) / motion.fps
    found.mark("idle", "", runs(~motion.is_moving) + np.array([0, 1]))


def _spike(motion: Motion, found: MeasureFindings) -> None:
    worst, row, name = 0.0, 0, ""
    for signal in (motion.state, motion.action):
        steps, is_arm = largest_steps(signal.smooth), ~signal.is_gripper
        # A dimension that hardly changes has no ordinary step, so the others lend it a tenth of theirs.
        ordinary = np.maximum(steps, steps[is_arm].max(initial=0) / 10 * signal.is_noise)
        if signal is motion.action and motion.has_deltas:  # Each of its rows is a step.
            ordinary = np.maximum(ordinary, np.abs(signal.smooth[:, is_arm]).max(initial=0))
        jumps = np.abs(signal.values - signal.smooth)
        sizes = np.divide(jumps, ordinary, out=np.zeros_like(jumps), where=is_arm & (ordinary > 0))
        if sizes.max(initial=0) > worst:
            row, dimension = divmod(int(sizes.argmax()), len(signal.names))
            worst, name = sizes.max(), signal.names[dimension]
    found.values["spike"] = worst
    found.spans += [("spike", name, row, row + 1)] if name else []


def _roughness(motion: Motion, found: MeasureFindings) -> None:
    pose = motion.pose
    velocity = np.diff(pose.values[:, ~pose.is_gripper & ~pose.is_noise], axis=0)
    if velocity.size and len(velocity) > 1:
        ratios = np.square(np.diff(velocity, axis=0)).mean(axis=0) / np.square(velocity).mean(axis=0)
        found.values["roughness_hz"] = np.median(np.sqrt(ratios)) * motion.fps / (2 * np.pi)


def _constant(motion: Motion, found: MeasureFindings) -> None:
    constant = ((np.ptp(each.values, axis=0) == 0) & ~each.is_gripper for each in (motion.state, motion.action))
    found.values["constant_dimensions"] = sum(int(each.sum()) for each in constant)


def _stuck(motion: Motion, found: MeasureFindings) -> None:
    state = motion.state
    watched = np.flatnonzero(~state.is_gripper & ~state.is_noise)
    if len(watched):
        repeats = np.diff(state.values[:, watched], axis=0) == 0
        so_far = (repeats & motion.is_moving[:, None]).cumsum(axis=0)
        held = so_far - np.maximum.accumulate(np.where(repeats, 0, so_far), axis=0)
        found.values["stuck_seconds"] = held.max() / motion.fps


def _gap(clock: np.ndarray, name: str, fps: float, found: MeasureFindings) -> None:
    errors = np.abs(steps_in_seconds(clock, fps) - 1 / fps)
    if len(errors):
        row = int(np.nanargmax(errors))
        found.values["gap_seconds"] = errors[row]
        found.spans.append(("clock gap", name, row, row + 2))
