"""Made-up scenes in RH20T's layout: a drawn arm that carries a block, with logs to match."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from robo_assets.episodes.sources.rh20t.tree import INSTRUCTIONS_FILE
from robo_assets.media.images.pictures import Pixels

_LOGGED_JOINT_VALUES = {1: 14, 2: 14, 3: 6, 4: 6, 5: 14, 6: 21, 7: 21}
_TASKS = {
    "task_0001": ("Move the red block onto the plate", (214, 69, 65)),
    "task_0002": ("Move the blue block onto the plate", (52, 120, 210)),
}
_SERIALS = ("036422060909", "f0172289")
_STEPS = 16


def write_sample(folder: Path) -> dict[str, Any]:
    write_instructions(folder, {task: text for task, (text, _) in _TASKS.items()})
    random = np.random.default_rng(0)
    for configuration, (task, (_, colour)) in zip((3, 5), _TASKS.items(), strict=True):
        for number in (1, 2):
            scene = scene_folder(folder, configuration, task, number)
            times = (1_640_000_000_000 + random.integers(70, 130, _STEPS).cumsum()).tolist()
            start = random.uniform(0.42, 0.55)
            frames = [_draw(progress, start, colour) for progress in np.linspace(0, 1, _STEPS)]
            write_logs(scene, configuration, dict.fromkeys(_SERIALS, times), seed=configuration * 10 + number)
            for serial, view in zip(_SERIALS, (frames, [frame[:, ::-1] for frame in frames]), strict=True):
                write_video(scene / f"cam_{serial}" / "color.mp4", view)
    return {"val_share": 0.0, "val_groups": [scene.name]}


def scene_folder(raw: Path, configuration: int, task: str, number: int, user: int = 1) -> Path:
    return raw / f"RH20T_cfg{configuration}" / f"{task}_user_{user:04}_scene_{number:04}_cfg_{configuration:04}"


def write_instructions(raw: Path, instructions: Mapping[str, str]) -> None:
    tasks = {task: {"task_description_english": text} for task, text in instructions.items()}
    raw.mkdir(parents=True, exist_ok=True)
    (raw / INSTRUCTIONS_FILE).write_text(json.dumps(tasks, indent=4, ensure_ascii=False), "utf-8")


def write_logs(scene: Path, configuration: int, times: Mapping[str, Sequence[int]], seed: int = 0) -> None:
    """Everything in a scene but its videos. `times` has each camera's timestamps, by serial."""
    random = np.random.default_rng(seed)
    phases = random.uniform(0, 6, 21)

    def wave(time: int, width: int) -> np.ndarray:
        return np.sin(phases[:width] + time % 1_000_000 / 900)

    def pose(time: int, shift: float) -> dict[str, Any]:
        position, quaternion = np.split(wave(time, 7), [3])
        tcp = np.concatenate([position / 4 + shift, quaternion / np.linalg.norm(quaternion)])
        return {"timestamp": time, "tcp": tcp, "robot_ft": wave(time, 6)}

    def gripper(time: int) -> dict[str, Any]:
        width = round(55 + 40 * float(wave(time, 1)[0]), 1)
        return {"gripper_command": [width, 0, time], "gripper_info": [width, 65535, 1]}

    width = _LOGGED_JOINT_VALUES[configuration]
    logs: dict[str, dict[str, Any]] = {
        "joint": {serial: {time: wave(time, width) for time in each} for serial, each in times.items()},
        "gripper": {serial: {time: gripper(time) for time in each} for serial, each in times.items()},
        "tcp": {serial: [pose(time, 0.9) for time in each] for serial, each in times.items()},
        "tcp_base": {serial: [pose(time, 0.4) for time in each] for serial, each in times.items()},
    }
    for name, log in logs.items():
        save_npy(scene / "transformed" / f"{name}.npy", log)
    for serial, each in times.items():
        save_npy(scene / f"cam_{serial}" / "timestamps.npy", {"color": list(each), "depth": list(each)})
    (scene / "metadata.json").write_text(json.dumps({"rating": 8, "finish_time": -1}), "utf-8")


def save_npy(path: Path, content: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.array(content, dtype=object))


def write_video(path: Path, frames: Iterable[Pixels], preset: str = "ultrafast", crf: int = 23) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, options={"preset": preset, "crf": str(crf), "threads": "1"})
        for number, frame in enumerate(frames):
            if number == 0:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")))
        container.mux(stream.encode())


def _draw(progress: float, start: float, colour: tuple[int, int, int]) -> Pixels:
    image = np.empty((360, 640, 3), np.uint8)
    image[:250] = np.linspace((226, 232, 240), (192, 202, 216), 250)[:, None]
    image[250:] = np.linspace((206, 170, 124), (166, 124, 84), 110)[:, None]
    cv2.ellipse(image, (500, 300), (62, 16), 0, 0, 360, (248, 248, 244), -1, cv2.LINE_AA)
    hand = complex(640 * start + (500 - 640 * start) * progress, 250 - 130 * np.sin(np.pi * progress))
    shoulder = complex(130, 240)
    reach = hand - shoulder
    elbow = shoulder + reach / 2 - 1j * reach / abs(reach) * np.sqrt(200**2 - abs(reach / 2) ** 2)
    points = [(round(point.real), round(point.imag)) for point in (shoulder + 55j, shoulder, elbow, hand)]
    cv2.polylines(image, [np.array(points)], False, (84, 94, 110), 26, cv2.LINE_AA)
    for point in points[1:]:
        cv2.circle(image, point, 17, (245, 158, 44), -1, cv2.LINE_AA)
    x, y = points[-1]
    cv2.rectangle(image, (x - 23, y + 10), (x + 23, y + 36), (50, 56, 66), -1)
    cv2.rectangle(image, (x - 17, y + 18), (x + 17, y + 52), colour, -1)
    return image
