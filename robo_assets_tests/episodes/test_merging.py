from robo_assets.episodes.record import Feature, Schema
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.sources.merging import differences

SETTINGS = EpisodeSettings(kind="episodes", raw="raw", out="out")
JOINTS = [f"humanoid_joint_{number}" for number in range(43)]


def robot(joints, fps=30, robot_type="g1"):
    columns = {name: Feature("float32", (len(joints),), joints) for name in ("state", "action")}
    return Schema(fps, columns, state=("state",), action=("action",), robot_type=robot_type)


def test_long_lists_of_joints_are_shown_from_where_they_part():
    text = differences({"a": robot(JOINTS), "b": robot([*JOINTS[:41], "thumb", "index"])}, SETTINGS)
    assert "[..., humanoid_joint_41, humanoid_joint_42] in a but [..., thumb, index] in b" in text
    assert len(text) < 300


def test_many_differences_are_named_with_their_settings_and_only_three_are_spelled_out():
    schemas = {f"day{day}": robot(JOINTS[: day + 1], day + 1, f"arm{day}") for day in range(30)}
    text = differences(schemas, SETTINGS)
    assert text.startswith("the rate (`rate`) is 1 in day0 but 2 in day1 but 3 in day2, and so on; the robot")
    assert text.endswith("they also differ in the action's width (`action_columns`)")
