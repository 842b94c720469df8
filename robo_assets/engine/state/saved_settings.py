"""The settings of the last build, kept in `out`, so that a later command needs no more than that folder."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import read_text, replacing, sync
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.settings import DatasetSettings
from robo_assets.engine.state.layout import Layout


class SavedSettings(msgspec.Struct):
    name: str
    settings: dict[str, Any]
    """Those that were given, with `kind`, `raw` and `out`. Paths are absolute."""


def save_settings(name: str, settings: DatasetSettings) -> None:
    given = settings.model_dump(mode="json", exclude_unset=True) | {"raw": url_of(settings.raw) or str(settings.raw)}
    data, file = msgspec.json.format(msgspec.json.encode(SavedSettings(name, given))), Layout(settings.out).settings
    with suppress(FileNotFoundError):
        if file.read_bytes() == data:
            return
    with replacing(file) as temporary:
        temporary.write_bytes(data)
        sync(temporary)


def read_saved_settings(out: Path) -> SavedSettings | None:
    file = Layout(out).settings
    if not os.path.isfile(file):
        return None
    try:
        return msgspec.json.decode(read_text(file), type=SavedSettings)
    except msgspec.DecodeError as error:
        raise UsageError(f"{file} is damaged ({error}); delete it to start from the last finished build") from None
