"""Choosing from a schema, and editing an episode: functions that read nothing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from robo_assets.engine.errors import UsageError, first_few, unknown
from robo_assets.episodes.cameras import Picked, Redrawn
from robo_assets.episodes.record import MAX_PIXELS, Episode, Schema, View
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.media.images.fitting import Fit, Size, fitted
from robo_assets.media.images.pictures import Pixels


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
    carried = {*state, *action, *pick("other_columns", schema.columns, "column", schema.columns)}
    usual = [name for name, view in schema.cameras.items() if view.swap_colours and settings.swap_colours is None]
    swapped = pick("swap_colours", schema.cameras if settings.swap_colours else usual, "camera", schema.cameras)
    cameras = {
        name: View(view.height, view.width, name in swapped, settings.flip or view.flip)
        for name in pick("cameras", schema.cameras, "camera", schema.cameras)
        for view in [schema.cameras[name]]
    }
    for name, view in cameras.items():
        if not 0 < view.height * view.width <= MAX_PIXELS:
            raise UsageError(f"{name} is declared as {view.width}x{view.height}; wanted 1 to {MAX_PIXELS:,} pixels")
    unchosen = {name: "not in `other_columns`" for name in schema.columns if name not in carried}
    unchosen |= {name: "not in `cameras`" for name in schema.cameras if name not in cameras}
    return structs.replace(
        schema,
        fps=settings.fps or schema.fps,
        columns={name: feature for name, feature in schema.columns.items() if name in carried},
        cameras=cameras,
        state=state,
        action=action,
        left_out=schema.left_out | unchosen,
        delta_actions=schema.delta_actions and bool({*action} & {*schema.action}),
        clock=schema.clock if schema.clock in carried else None,
    )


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


def taken(episode: Episode, rows: range) -> Episode:
    """Trims or thins rows and frames together."""
    if rows == range(len(episode)):
        return episode
    cut = slice(rows.start, rows.stop, rows.step)
    return Episode(
        {name: values[cut] for name, values in episode.columns.items()},
        episode.instructions[cut],
        {name: Picked(camera, rows) for name, camera in episode.cameras.items()},
        episode.metadata,
    )


def shown(episode: Episode, views: Mapping[str, View], size: Size | None = None, fit: Fit = "stretch") -> Episode:
    """With these cameras only: upright, in true colours, and at `size`."""
    cameras = {}
    for name, view in views.items():
        wanted, camera = size or (view.height, view.width), episode.cameras[name]
        is_right = view == View(*wanted)
        cameras[name] = camera if is_right else Redrawn(camera, partial(_redraw, view, wanted, fit))
    return replace(episode, cameras=cameras)


def _redraw(view: View, size: Size, fit: Fit, frame: Pixels) -> Pixels:
    import cv2

    frame = np.ascontiguousarray(frame)
    if view.flip != "none":
        frame = np.asarray(cv2.flip(frame, 0 if view.flip == "vertical" else -1))
    frame = fitted(frame, size, fit)
    return np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)) if view.swap_colours else frame
