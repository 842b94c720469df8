"""Choosing from a schema, and editing an episode: functions that read nothing."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from robo_assets.engine.errors import BadInput, UsageError, first_few, unknown
from robo_assets.episodes.cameras import Picked, Redrawn
from robo_assets.episodes.record import MAX_PIXELS, Episode, Meaning, Schema, View
from robo_assets.episodes.rotations import rotation_spans
from robo_assets.episodes.segments import recounted
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.media.images.fitting import Framing, fitted
from robo_assets.media.images.pictures import Pixels

NOT_IN_OTHER_COLUMNS = "not in `other_columns`"


def chosen(schema: Schema, settings: EpisodeSettings) -> Schema:
    """What the settings take from a source. `UsageError` for a name that it lacks."""

    def pick(setting: str, default: Iterable[str], noun: str, known: Collection[str]) -> tuple[str, ...]:
        names = getattr(settings, setting)
        for name in names if isinstance(names, tuple) else ():
            if name not in known:
                why = schema.left_out.get(name)
                problem = f"{name!r} cannot be carried ({why})" if why else unknown(noun, name, known)
                raise UsageError(f"{problem}. Set `{setting}` from among {first_few(list(known), 40) or 'none'}")
        return names if isinstance(names, tuple) else tuple(default)

    numeric = [name for name, feature in schema.columns.items() if feature.dtype != "string"]
    state = pick("state_columns", schema.state, "column", numeric)
    action = pick("action_columns", schema.action, "column", numeric)
    carried = {*state, *action, *pick("other_columns", settings.default_columns(schema), "column", schema.columns)}
    usual = [name for name, view in schema.cameras.items() if view.swap_colours and settings.swap_colours is None]
    swapped = pick("swap_colours", schema.cameras if settings.swap_colours else usual, "camera", schema.cameras)
    cameras = {
        name: View(view.height, view.width, name in swapped, settings.flip or view.flip)
        for name in pick("cameras", schema.cameras, "camera", schema.cameras)
        for view in [schema.cameras[name]]
    }
    if settings.depth is True and not schema.depth:
        raise UsageError("`depth` is set, and the source has no depth camera whose unit is known; leave `depth` out")
    depth = {
        name: structs.replace(schema.depth[name], flip=settings.flip or schema.depth[name].flip)
        for name in pick("depth", schema.depth if settings.depth else (), "depth camera", schema.depth)
    }
    for name, view in (cameras | depth).items():
        if not 0 < view.height * view.width <= MAX_PIXELS:
            raise UsageError(f"{name} is declared as {view.width}x{view.height}; wanted 1 to {MAX_PIXELS:,} pixels")
    unchosen = {name: NOT_IN_OTHER_COLUMNS for name in schema.columns if name not in carried}
    unchosen |= {name: "not in `cameras`" for name in schema.cameras if name not in cameras}
    unchosen |= {name: "depth, which `depth` would carry" for name in schema.depth if name not in depth}
    schema = structs.replace(
        schema,
        fps=settings.fps or schema.fps or settings.rate,
        columns={name: feature for name, feature in schema.columns.items() if name in carried},
        cameras=cameras,
        depth=depth,
        state=state,
        action=action,
        left_out=schema.left_out | unchosen,
        delta_actions=schema.delta_actions and bool({*action} & {*schema.action}),
        clock=schema.clock if schema.clock in carried else None,
        robot_type=settings.robot or schema.robot_type,
        has_inferred_robot=schema.has_inferred_robot and not settings.robot,
        meanings={name: meaning for name, meaning in schema.meanings.items() if name in carried},
    )
    return _as_told(schema, settings)


def _as_told(schema: Schema, settings: EpisodeSettings) -> Schema:
    """With the names and kinds that the settings give."""
    columns, meanings = dict(schema.columns), dict(schema.meanings)
    for setting, parts in (("state_names", schema.state), ("action_names", schema.action)):
        for part, names in _shared_out(schema, parts, getattr(settings, setting), setting):
            columns[part] = structs.replace(columns[part], names=list(names))
    kinds = settings.action_kinds
    each = [kinds] * schema.width(schema.action) if isinstance(kinds, str) else kinds
    for part, own in _shared_out(schema, schema.action, each, "action_kinds"):
        try:
            list(rotation_spans(own))
        except ValueError as error:
            raise UsageError(f"`action_kinds`: {error}, within one column") from None
        meanings[part] = structs.replace(meanings.get(part, Meaning()), kinds=tuple(own))
    return structs.replace(schema, columns=columns, meanings=meanings)


def _shared_out(
    schema: Schema, parts: Sequence[str], values: Sequence[Any] | None, setting: str
) -> Iterator[tuple[str, Sequence[Any]]]:
    if values is None:
        return
    if len(values) != schema.width(parts):
        raise UsageError(f"`{setting}` has {len(values)} entries; wanted {schema.width(parts)}, one for each dimension")
    start = 0
    for part in parts:
        yield part, values[start : start + schema.columns[part].width]
        start += schema.columns[part].width


def renamed(defaults: Sequence[str], rename: Mapping[str, str], reserved: Collection[str] = ()) -> dict[str, str]:
    """An output's default names, each with its final one."""
    for name in rename:
        if name not in defaults:
            raise UsageError(f"`rename`: {unknown('name', name, defaults)}. The output has {first_few(defaults, 40)}")
    names = [rename.get(name, name) for name in defaults]
    for name in names:
        if names.count(name) > 1 or name in reserved:
            raise UsageError(f"two of the output's columns would be called {name!r}; change one in `rename`")
    return dict(zip(defaults, names, strict=True))


def select_rows(episode: Episode, rows: Sequence[int] | np.ndarray) -> Episode:
    """Trims or thins rows and frames together."""
    if isinstance(rows, range) and rows == range(len(episode)):
        return episode
    cut = slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) else np.asarray(rows, int)
    return Episode(
        {name: values[cut] for name, values in episode.columns.items()},
        [episode.instructions[row] for row in rows],
        {
            name: Picked(camera, rows if isinstance(rows, range) else list(rows))
            for name, camera in episode.cameras.items()
        },
        recounted(episode.metadata, rows),
    )


def shown(episode: Episode, views: Mapping[str, View], framings: Mapping[str, Framing] | None = None) -> Episode:
    """With these cameras only: upright, in true colours, and then framed."""
    cameras = {}
    for name, view in views.items():
        camera, framing = episode.cameras[name], framings[name] if framings else Framing()
        is_whole = framing.crop in (None, (0, 0, view.height, view.width))
        is_right = is_whole and view == View(*framing.size_from(view.height, view.width))
        cameras[name] = camera if is_right else Redrawn(camera, partial(_redraw, name, view, framing))
    return replace(episode, cameras=cameras)


def require_framing(schema: Schema, settings: EpisodeSettings) -> None:
    """`UsageError` unless `size`, `fit` and `crop` suit these cameras."""
    known = list(schema.all_cameras)
    for name, setting in settings.framed_cameras.items():
        if name not in known:
            raise UsageError(f"`{setting}`: {unknown('camera', name, known)}. The source has {first_few(known, 40)}")
    for name, view in schema.all_cameras.items():
        problem = settings.framing(name).misfit(view.height, view.width)
        if problem:
            raise UsageError(f"{name} {problem}")


def _redraw(name: str, view: View, framing: Framing, frame: Pixels) -> Pixels:
    import cv2

    problem = framing.misfit(*frame.shape[:2])
    if problem:
        raise BadInput(f"a frame of {name} {problem}")
    frame = np.ascontiguousarray(frame)
    if view.flip != "none":
        frame = np.asarray(cv2.flip(frame, 0 if view.flip == "vertical" else -1))
    frame = fitted(framing.cropped(frame), framing.size_from(view.height, view.width), framing.fit)
    return np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)) if view.swap_colours else frame
