"""The settings to start from, which `inspect` prints. A build assumes none of them."""

import json
from collections.abc import Collection, Mapping

from robo_assets.episodes.sources.ros.plan import plausible_actions, plausible_states
from robo_assets.episodes.sources.ros.survey import Topic

_USUAL_RATE = 30


def suggestions(topics: Mapping[str, Topic], needs: Collection[str], has_state: bool) -> dict[str, str]:
    """Values in TOML, for what is needed and of which the topics give an idea."""
    cameras = [topic for topic in topics.values() if topic.view and not topic.is_depth]
    states, actions, found = plausible_states(topics), plausible_actions(topics), {}
    if "fps" in needs:
        # At a higher rate than a camera's, rows would repeat its frames.
        chosen = cameras or [topics[name] for name in topics if any(each.startswith(f"{name}.") for each in states)]
        rates = list(filter(None, (topic.facts()["rate"] for topic in chosen)))
        slowest = min(rates if cameras and rates else [*rates, _USUAL_RATE])
        found["fps"] = str(max(1, round(slowest)))
    if not (states or cameras or actions or has_state) and any(topic.is_depth for topic in topics.values()):
        found["depth"] = "true"
    if "state_columns" in needs and (states or cameras or actions or "depth" in found):
        found["state_columns"], has_state = json.dumps(states), bool(states)
    if "action_columns" in needs and has_state and not actions:
        found["transforms"] = '[{use="next_state"}]'
    elif "action_columns" in needs:
        found["action_columns"] = json.dumps(actions)
    return found
