"""Draws the sample's scene: a table, a plate, a block and an arm, from two sides and from the wrist."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from robo_assets.media.images.pictures import Pixels

BLOCKS = {"red": (214, 64, 54), "green": (58, 160, 92), "blue": (56, 112, 214)}

_WIDTH, _HEIGHT = 320, 180
_OVERSAMPLING = 2
_SIDE_CAMERAS = ((1.15, -0.5, 0.5), (0.85, 0.75, 0.45))
_WRIST = 2


@dataclass(frozen=True)
class ArmMotion:
    """Positions in metres from the arm's base, a row per frame."""

    hand: np.ndarray
    grip: np.ndarray
    block: np.ndarray
    plate: np.ndarray


def pick_and_place(frames: int, random: np.random.Generator, succeeds: bool = True) -> ArmMotion:
    block, plate = random.uniform((0.4, -0.22, 0), (0.6, -0.1, 0)), random.uniform((0.4, 0.1, 0), (0.6, 0.22, 0))
    goal, low, high = plate if succeeds else (block + plate) / 2, np.array([0, 0, 0.04]), np.array([0, 0, 0.2])
    waypoints = np.array(
        [(0.38, 0, 0.28), block + high, block + low, block + high, goal + high, goal + low, goal + high]
    )
    progress = np.linspace(0, len(waypoints) - 1, frames)
    eased = progress - np.sin(2 * np.pi * progress) / (2 * np.pi)

    def along(times: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(times, range(len(waypoints)), axis) for axis in waypoints.T], axis=1)

    grip = np.interp(progress, (1.7, 2, 5, 5.3), (0, 1, 1, 0))
    return ArmMotion(along(eased), grip, along(np.clip(eased, 2, 5)) - low, plate)


class _View:
    """A pinhole camera that paints shapes over one another."""

    def __init__(self, eye: np.ndarray, target: np.ndarray) -> None:
        forward = (target - eye) / np.linalg.norm(target - eye)
        right = np.cross(forward, (0, 0, 1))
        right /= np.linalg.norm(right)
        self.eye, self.axes = eye, np.stack([right, np.cross(forward, right), forward])
        self.image = Image.new("RGB", (_WIDTH * _OVERSAMPLING, _HEIGHT * _OVERSAMPLING), (206, 214, 222))
        self.pen, self.focal = ImageDraw.Draw(self.image), 0.8 * self.image.width

    def _project(self, points: Sequence[Sequence[float]] | np.ndarray) -> tuple[np.ndarray, float]:
        seen = (np.asarray(points) - self.eye) @ self.axes.T
        scale = self.focal / np.maximum(seen[:, 2:], 0.02)
        return seen[:, :2] * scale + np.array(self.image.size) / 2, float(scale.mean())

    def polygon(self, corners: Sequence[Sequence[float]] | np.ndarray, colour: tuple[int, ...]) -> None:
        self.pen.polygon(self._project(corners)[0].ravel().tolist(), colour)

    def disc(self, centre: np.ndarray, radius: float, colour: tuple[int, ...]) -> None:
        turn = np.linspace(0, 2 * np.pi, 32)
        self.polygon(centre + radius * np.stack([np.cos(turn), np.sin(turn), 0 * turn], axis=1), colour)

    def rod(self, start: np.ndarray, end: np.ndarray, thickness: float, colour: tuple[int, ...]) -> None:
        ends, scale = self._project(np.stack([start, end]))
        radius = thickness * scale / 2
        self.pen.line(ends.ravel().tolist(), colour, round(2 * radius))
        for x, y in ends:
            self.pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour)

    def cube(self, base: np.ndarray, side: float, colour: tuple[int, ...]) -> None:
        bottom = base + side / 2 * np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)])
        top = bottom + np.array([0, 0, side])
        walls = [(np.array([bottom[n - 1], bottom[n], top[n], top[n - 1]]), 0.65 + 0.15 * (n % 2)) for n in range(4)]
        walls.sort(key=lambda wall: -float(np.linalg.norm(wall[0].mean(axis=0) - self.eye)))
        for face, light in [*walls, (top, 1.0)]:
            self.polygon(face, tuple(round(channel * light) for channel in colour))


def draw(motion: ArmMotion, frame: int, camera: int, colour: str) -> Pixels:
    hand, up = motion.hand[frame], np.array([0, 0, 1.0])
    if camera == _WRIST:
        view = _View(hand + np.array([-0.09, 0, 0.24]), hand + np.array([0.03, 0, -0.05]))
    else:
        view = _View(np.array(_SIDE_CAMERAS[camera]), np.array([0.35, 0, 0.16]))
    for plank, y in enumerate(np.arange(-0.5, 0.5, 0.1)):
        wood = (196 - 12 * (plank % 3), 158 - 11 * (plank % 3), 112 - 9 * (plank % 3))
        view.polygon([(-0.15, y, 0), (0.85, y, 0), (0.85, y + 0.1, 0), (-0.15, y + 0.1, 0)], wood)
    view.disc(motion.plate, 0.085, (245, 245, 240))
    view.disc(motion.plate, 0.06, (224, 226, 226))
    view.cube(motion.block[frame], 0.05, BLOCKS[colour])
    wrist, opening = hand + 0.07 * up, np.array([0, 0.055 - 0.024 * motion.grip[frame], 0])
    if camera != _WRIST:
        elbow = wrist * (0.45, 0.45, 0.3) + 0.36 * up
        links = [(0 * up, 0.22 * up), (0.22 * up, elbow), (elbow, wrist + 0.08 * up), (wrist + 0.08 * up, wrist)]
        for number, (start, end) in enumerate(links):
            view.rod(start, end, 0.085 - 0.012 * number, (250 - 14 * (number % 2),) * 3)
            view.rod(start, start, 0.04, (70, 74, 82))
        view.rod(wrist - opening, wrist + opening, 0.02, (44, 46, 52))
    for side in (opening, -opening):
        view.rod(wrist + side, hand + side - 0.015 * up, 0.014, (44, 46, 52))
    return np.array(view.image.reduce(_OVERSAMPLING))
