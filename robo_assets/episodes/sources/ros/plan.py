"""From the topics of a dataset's first recordings, and the settings: what is read, and the schema that this gives."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import mode

from msgspec import Struct

from robo_assets.engine.errors import UsageError, first_few, unknown
from robo_assets.episodes.record import Feature, Meaning, Schema, View
from robo_assets.episodes.source import Named
from robo_assets.episodes.sources.ros import fields
from robo_assets.episodes.sources.ros.decoding import Unreadable
from robo_assets.episodes.sources.ros.pictures import UNORDERED
from robo_assets.episodes.sources.ros.survey import Topic

_COMMAND = re.compile(r"cmd|command|target|goal|desired|setpoint|leader|teleop|action|joint_trajectory", re.IGNORECASE)
_TASK = re.compile(r"task|instruction|prompt|language", re.IGNORECASE)
_POSE = re.compile(r"\.pose$")
_COMMANDED = re.compile(r"\.(position|points\.positions|pose|twist|linear|angular|data)$")

Surveys = Sequence[Mapping[str, Topic]]


class Field(Struct):
    topic: str
    path: list[str]


class TopicColumn(Field):
    width: int
    labels: list[str]
    are_joints: bool


class Plan(Struct):
    """All that shapes a recording's episodes. It is part of each one's receipt."""

    fps: float | None
    columns: dict[str, TopicColumn]
    cameras: list[str]
    depth: list[str]
    instruction: Field | None
    needs_instruction: bool
    marker: Field | None
    on_change: list[str]
    max_age_ms: float | None
    cuts_at_gaps: bool
    definitions: str
    """A hash of the user's `.msg` files."""


class BagLayout(Struct):
    plan: Plan
    schema: Schema
    needs: dict[str, str]


def layout_of(surveys: Surveys, named: Named, definitions: str) -> BagLayout:
    topics = _usual_topics(surveys)
    plausible = plausible_states(topics)
    only_choice = plausible if len(plausible) == 1 else ()
    state = tuple(only_choice if named.state is None else named.state)
    action = tuple(named.action or ())
    columns = {name: _column(name, surveys) for name in (*state, *action, *(named.other or ()))}
    _put_in_one_order(columns.values())
    # One that is named need not be in most recordings.
    asked = {*(named.cameras or ()), *(() if isinstance(named.depth, bool) else named.depth)}
    pictured = topics | {name: topic for each in surveys for name, topic in each.items() if name in asked}
    views = {name: _view(name, surveys) for name in sorted(pictured) if pictured[name].view}
    cameras = {name: view for name, view in views.items() if not pictured[name].is_depth}
    depth = {name: view for name, view in views.items() if pictured[name].is_depth}
    plan = Plan(
        fps=named.fps,
        columns=columns,
        cameras=[name for name in cameras if named.cameras is None or name in named.cameras],
        depth=list(filter(named.wants_depth, depth)),
        instruction=_instruction(named, topics, surveys),
        needs_instruction=bool(named.instruction_topic and not named.instruction),
        marker=_field(named.marker_topic, surveys, "marker_topic") if named.marker_topic else None,
        on_change=[_field(name, surveys, "on_change_topics").topic for name in named.on_change_topics],
        max_age_ms=named.max_age_ms,
        cuts_at_gaps=named.cuts_at_gaps,
        definitions=definitions,
    )
    meanings = {name: _meaning(name, columns, state if name in state else action, name in action) for name in columns}
    schema = Schema(
        fps=None,
        columns={name: Feature("float64", (column.width,)) for name, column in columns.items()},
        cameras=cameras,
        depth=depth,
        state=state,
        action=action,
        left_out=_left_out(surveys, plan, views),
        delta_actions=any("velocity" in meanings[name].kinds for name in action),
        meanings=meanings,
    )
    needs = {}
    if named.state is None and not state:
        offered = first_few(plausible or [column for topic in topics.values() for column in topic.columns], 20)
        needs["state_columns"] = f"no one topic is plainly its state (it has {offered or 'no numbers'}; [] is none)"
    if named.action is None:
        commands = first_few(plausible_actions(topics), 20)
        hint = f"perhaps {commands}" if commands else "the transform `next_state` would make one from the state"
        needs["action_columns"] = f"a bag does not say what its action is ({hint})"
    unordered = [name for name in plan.cameras if pictured[name].format in UNORDERED]
    if unordered and named.finds_colours:
        needs["swap_colours"] = f"{unordered[0]} does not say whether it is RGB (false) or BGR (true)"
    return BagLayout(plan, schema, needs)


def plausible_states(topics: Mapping[str, Topic]) -> list[str]:
    """Joint positions that are not named as commands, or else poses."""
    measured = [topic for name, topic in sorted(topics.items()) if not _COMMAND.search(name)]
    joints = [f"{topic.name}.position" for topic in measured if topic.joints]
    columns = [column for topic in measured for column in topic.columns]
    return [column for column in joints if column in columns] or list(filter(_POSE.search, columns))


def plausible_actions(topics: Mapping[str, Topic]) -> list[str]:
    commands = [topic for name, topic in sorted(topics.items()) if _COMMAND.search(name)]
    return [column for topic in commands for column in topic.columns if _COMMANDED.search(column)]


def _usual(names: Sequence[Iterable[str]]) -> list[str]:
    """Those that at least half have, so that one odd recording costs only itself."""
    counts = Counter(name for each in names for name in dict.fromkeys(each))
    return [name for name, count in counts.items() if 2 * count >= len(names)]


def _usual_topics(surveys: Surveys) -> dict[str, Topic]:
    found = {name: [each[name] for each in surveys if name in each] for name in _usual(surveys)}
    return {name: min(copies, key=lambda topic: bool(topic.fault)) for name, copies in found.items()}


def _view(name: str, surveys: Surveys) -> View:
    return mode(filter(None, (each[name].view for each in surveys if name in each)))


def _field(name: str, surveys: Surveys, setting: str) -> Field:
    known = sorted({topic for each in surveys for topic in each})
    found = fields.split_name(name, known)
    if found is None:
        problem = unknown("topic", name.partition(".")[0], known)
        raise UsageError(f"`{setting}`: {problem}. Those with messages are {first_few(known, 20)}")
    return Field(*found)


def _column(name: str, surveys: Surveys) -> TopicColumn:
    field = _field(name, surveys, name)
    topics = [each[field.topic] for each in surveys if field.topic in each]
    readings, faults = [], [topic.fault for topic in topics if topic.fault]
    for topic in topics:
        try:
            readings.append(topic.readings(field.path))
        except Unreadable as error:
            faults.append(f"it {error}")
    readings = list(filter(None, readings))
    if not readings and faults:
        raise UsageError(f"{name} cannot be read: {faults[0]}")
    if not readings:
        offered = topics[0].columns
        raise UsageError(f"{unknown('column', name, offered)}. That topic has {first_few(offered, 20) or 'no numbers'}")
    first = readings[0][0]
    if not first.are_joints:
        width = mode(len(each[0].values) for each in readings)
        labels = next(each[0].labels for each in readings if len(each[0].values) == width)
        return TopicColumn(field.topic, field.path, width, list(labels), False)
    joints = _usual([[joint for reading in each for joint in reading.labels] for each in readings]) or first.labels
    return TopicColumn(field.topic, field.path, len(joints), list(joints), True)


def _put_in_one_order(columns: Iterable[TopicColumn]) -> None:
    """A command's joints are put in the order of the state's, so that dimension n is one joint in both."""
    order: list[str] = []
    for column in columns:
        if column.are_joints:
            order += [joint for joint in column.labels if joint not in order]
            column.labels.sort(key=order.index)


def _meaning(name: str, columns: Mapping[str, TopicColumn], joined: Sequence[str], is_action: bool) -> Meaning:
    column, prefix = columns[name], name.lstrip("/")
    others = {label for other in joined if other != name and name in joined for label in columns[other].labels}
    if column.labels == ["data"]:
        names = [column.topic.lstrip("/")]
    elif others.isdisjoint(column.labels):
        names = column.labels
    else:
        names = [f"{prefix if column.are_joints else column.topic.lstrip('/')}.{label}" for label in column.labels]
    words = column.labels if column.labels and not column.are_joints else [""] * column.width
    return Meaning(tuple(names), tuple(fields.kind_of(column.path, word) for word in words if is_action))


def _instruction(named: Named, topics: Mapping[str, Topic], surveys: Surveys) -> Field | None:
    if named.instruction_topic:
        return _field(named.instruction_topic, surveys, "instruction_topic")
    texts = [name for name, topic in topics.items() if topic.type.endswith("/String") and _TASK.search(name)]
    texts = [name for name in texts if name != named.marker_topic and not re.search("status|state|result", name)]
    return Field(texts[0], []) if len(texts) == 1 and not named.instruction else None


def _left_out(surveys: Surveys, plan: Plan, views: Mapping[str, View]) -> dict[str, str]:
    used = {field.topic for field in (*plan.columns.values(), plan.instruction, plan.marker) if field}
    left_out = {}
    for name, topic in sorted({name: topic for each in surveys for name, topic in each.items()}.items()):
        if name in used or name in views:
            continue
        if topic.format is not None and not topic.fault:
            left_out[name] = (
                "few recordings have it, and it is not in `cameras`" if topic.view else "it has no keyframe"
            )
        else:
            left_out[name] = topic.fault or """to carry one, add --set 'other_columns=["TOPIC"]'"""
    return left_out
