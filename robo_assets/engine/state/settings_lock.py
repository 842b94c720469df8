"""Builds share an `out` only while they agree on its settings. Each holds a shared lock on a file that states them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import list_folder
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.locks import Lock


def agree_on(settings: Mapping[str, Any], layout: Layout) -> Lock:
    ours = Lock(layout.locks / "@settings" / hash_value(settings))
    with Lock(layout.locks / "@agreeing"):
        for other in (Lock(Path(entry)) for entry in list_folder(ours.path.parent) if entry.name != ours.path.name):
            is_free = other.try_acquire()
            other.release()
            if not is_free:
                theirs = json.loads(other.path.read_bytes() or "{}")
                keys = ", ".join(sorted(key for key in {*theirs, *settings} if theirs.get(key) != settings.get(key)))
                raise UsageError(
                    f"another build is writing to {layout.out} with other settings ({keys}); let it end first"
                )
            other.path.unlink(missing_ok=True)
        ours.try_acquire(shared=True)
        ours.path.write_text(json.dumps(settings))
    return ours
