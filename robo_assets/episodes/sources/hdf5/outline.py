"""What the listing keeps of each file, and the schema that a folder's episodes agree on. It opens nothing."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
from msgspec import Struct

from robo_assets.episodes.clock import clock_among
from robo_assets.episodes.record import Feature, Flip, Meaning, Schema, View
from robo_assets.episodes.source import Named
from robo_assets.episodes.sources.meanings import fitting

H = TypeVar("H", bound=Hashable)

LIBERO, ROBOTWIN, OTHER = "LIBERO", "RoboTwin", "another layout"
MANISKILL, ISAAC_LAB = "ManiSkill", "Isaac Lab"
RDT_TEXTS = "expanded_instruction_gpt-4-turbo.json"


class Hdf5Layout(Struct, frozen=True):
    """What a writer's convention says of its files."""

    name: str
    state: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    delta_actions: bool = False
    flip: Flip = "none"
    meanings: tuple[tuple[str, Meaning], ...] = ()
    robot: str | None = None

    @property
    def is_aloha(self) -> bool:
        return self.name in ("ALOHA", "Mobile ALOHA", "RDT")


class Outline(Struct):
    """What an episode holds, by path, whatever its length."""

    layout: Hdf5Layout
    columns: dict[str, Feature] = {}
    cameras: dict[str, View] = {}
    left_out: dict[str, str] = {}
    uneven: list[str] = []
    """Columns that do not have the episode's length, which may be by design."""
    colours: dict[str, str] = {}
    """The evidence for each camera's colour order, where there is a doubt."""
    notes: list[str] = []
    """For the report, each as a clause."""
    depth: dict[str, View] = {}


class Hdf5Entry(Struct, array_like=True, gc=False):
    group: str
    """Empty if the episode is the whole file."""
    outline: int | str
    """Its place in `Contents.outlines`, or why it has none."""
    rows: int = 0
    masks: list[str] = []
    fps: float | None = None
    task: str = ""
    """Its instruction, if that stands anywhere but in its layout's usual place."""
    has_usual_task: bool = False


class Contents(Struct):
    outlines: list[Outline]
    episodes: list[Hdf5Entry]
    passed_over: list[str] = []
    """What lies beside its numbered episodes."""


Votes = Sequence[tuple[Outline, int]]
"""Outlines, each with its number of episodes."""


def agreed(votes: Votes, named: Named) -> tuple[Hdf5Layout, Schema]:
    """Most episodes decide the state, the action and the cameras, so one odd episode costs only itself.

    Cameras go by their paths. Other columns are kept if all fitting episodes have them alike.
    """
    known_first = sorted(votes, key=lambda vote: vote[0].layout.name == OTHER)
    layout = _commonest((outline.layout, count) for outline, count in known_first)
    votes = [(outline, count) for outline, count in votes if outline.layout.name == layout.name]
    total = sum(count for _, count in votes)
    left_out = {path: reason for outline, _ in votes for path, reason in outline.left_out.items()}

    def usual_views(each: Sequence[tuple[dict[str, View], int]], asked: Sequence[str], setting: str) -> dict[str, View]:
        found = {}
        for path in dict.fromkeys(path for own, _ in each for path in own):
            views = [(own[path], count) for own, count in each if path in own]
            have = sum(count for _, count in views)
            if 2 * have >= total or {path, leaf(path)} & {*asked}:
                found[path] = _commonest([vote for vote in views if vote[0].height] or views)
            else:
                left_out[path] = (
                    f"only {have:,} of {total:,} episodes have it; name it in `{setting}` to keep just those"
                )
        return found

    cameras = usual_views([(outline.cameras, count) for outline, count in votes], named.cameras or (), "cameras")
    asked = () if isinstance(named.depth, bool) else named.depth
    depth = usual_views([(outline.depth, count) for outline, count in votes], asked, "depth")

    shapes = {
        path: _commonest((outline.columns[path].shape, count) for outline, count in votes if path in outline.columns)
        for path in needed(layout, named)
        if any(path in outline.columns for outline, _ in votes)
    }
    usual = [
        (outline, count)
        for outline, count in votes
        if all(path in outline.columns and outline.columns[path].shape == shape for path, shape in shapes.items())
    ] or votes
    columns = {}
    for path in dict.fromkeys(path for outline, _ in usual for path in outline.columns):
        found = [outline.columns.get(path) for outline, _ in usual]
        dtypes = {each.dtype for each in found if each}
        forms = {each and (each.shape, each.dtype == "string") for each in found}
        if 2 * sum(count for outline, count in usual if path in outline.uneven) > total:
            left_out[path] = "it does not have a row per step"
        elif len(forms) > 1 or not found[0]:
            left_out[path] = "some episodes lack it, or have it in another shape"
        else:
            columns[path] = Feature("string" if "string" in dtypes else np.result_type(*dtypes).name, found[0].shape)
    left_out = {path: reason for path, reason in left_out.items() if path not in (*columns, *cameras, *depth)}
    state, action = (paths if columns.keys() >= {*paths} else () for paths in (layout.state, layout.action))
    return layout, Schema(
        None,
        columns,
        cameras,
        state,
        action,
        left_out,
        layout.delta_actions,
        layout.robot,
        clock=clock_among(columns),
        meanings=fitting(dict(layout.meanings), columns),
        depth=depth,
        has_inferred_robot=not layout.is_aloha,
    )


def misfit(outline: Outline, layout: Hdf5Layout, schema: Schema, named: Named) -> str:
    """Why an episode would come out wrong under the others' schema, if it would."""
    for path in needed(layout, named):
        if path in schema.columns and path not in outline.columns:
            return f"has no {path!r}, which the dataset's other episodes have"
    apart = "; move it to a folder of its own"
    if (outline.layout.name, outline.layout.flip) != (layout.name, layout.flip):
        return f"is {outline.layout.name}, unlike the folder's other episodes, which are {layout.name}{apart}"
    if outline.layout.robot and layout.robot and outline.layout.robot != layout.robot:
        return f"is of the robot {outline.layout.robot}, and the folder's other episodes of {layout.robot}{apart}"
    for path, meaning in fitting(dict(outline.layout.meanings), schema.columns).items():
        usual = schema.meanings.get(path, meaning).kinds
        if meaning.kinds and usual and meaning.kinds != usual:
            return f"has {path} as {meaning.kinds[0]}, and the folder's other episodes as {usual[0]}{apart}"
    for path, view in outline.cameras.items():
        if path in schema.cameras and view.swap_colours != schema.cameras[path].swap_colours:
            stored = "BGR" if view.swap_colours else "RGB"
            return f"has {path} as {stored}, a colour order that is not that of the folder's other episodes{apart}"
    return ""


def needed(layout: Hdf5Layout, named: Named) -> list[str]:
    state = layout.state if named.state is None else named.state
    return [*(layout.action if named.action is None else named.action), *state]


def libero_task(file_name: str) -> str:
    """OpenVLA's copy of LIBERO has the instruction nowhere else."""
    return re.sub(r"^.*SCENE[^_]*_|_demo$", "", file_name.rpartition(".")[0]).replace("_", " ")


def leaf(path: str) -> str:
    return path.rpartition("/")[2]


def _commonest(votes: Iterable[tuple[H, int]]) -> H:
    counts = Counter[H]()
    for value, count in votes:
        counts[value] += count
    return counts.most_common(1)[0][0]
