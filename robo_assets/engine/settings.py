"""Settings that every kind shares, and the settings of the machines that do the work."""

import os
import re
from collections.abc import Set
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from robo_assets.engine.files import cache_folder
from robo_assets.engine.remote.mirror import Mirror, stand_in
from robo_assets.engine.remote.storage import plain_url


def settings_folder(info: ValidationInfo) -> Path:
    """What relative paths start from: `context={"folder": ...}`, else the working directory."""
    return Path((info.context or {}).get("folder", "."))


def local_path(path: str | Path, folder: Path = Path()) -> Path:
    """Absolute, from `folder`, with `~` expanded. `ValueError` for a URL, which would make a folder named `s3:`."""
    url = re.match(r"([A-Za-z][\w+.-]*):/+(.*)", str(path))
    if url:
        without_secrets = url[2].rpartition("@")[2].partition("?")[0]
        raise ValueError(f"{url[1]}://{without_secrets} is a URL; wanted a path on a local or mounted disk")
    return Path(os.path.abspath(folder / os.path.expanduser(path)))


def _anchor(path: Path, info: ValidationInfo) -> Path:
    return local_path(path, settings_folder(info))


SettingsPath = Annotated[Path, AfterValidator(_anchor)]
"""A path in a settings file: `~` is expanded, and a relative one starts at that file's folder."""


class Settings(BaseModel):
    """Frozen, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    fixed: ClassVar[Set[str]] = frozenset()
    """Keys that it inherits and does not offer. They keep their defaults."""

    @classmethod
    def offered(cls) -> list[str]:
        return [key for key in cls.model_fields if key not in cls.fixed]


class DatasetSettings(Settings):
    speed_only: ClassVar[Set[str]] = frozenset()
    """A kind's settings that shape no output, so that builds which differ in them can share an `out`."""
    takes_urls: ClassVar[bool] = False
    """Whether `raw` may be given as a URL. It then holds the local folder that stands for that."""

    kind: str = Field(description="The kind of dataset.")
    raw: SettingsPath = Field(description="The folder of raw data. It is only ever read.")
    out: SettingsPath = Field(description="The folder that receives the outputs.")
    schedule: str = Field("0 2 * * *", description="When the scheduled backfill runs, as a cron line.")
    schedule_timezone: str = Field("UTC", description="The time zone of `schedule`.")
    schedule_enabled: bool = Field(False, description="Switch the schedule on without visiting the UI.")
    build_on_arrival: bool = Field(False, description="Build new partitions as soon as they are discovered.")
    settle_seconds: float = Field(
        60, ge=0, description="Automation leaves a partition alone until its files have been unchanged this long."
    )
    max_reject_share: float = Field(
        0.05, ge=0, le=1, description="The share of rejected items above which a partition's check fails."
    )
    snapshots: SettingsPath | None = Field(
        None, description="The folder of this dataset's [snapshots](snapshots.md). By default `<out>.snapshots`."
    )
    keep_snapshots: int = Field(
        0, ge=0, description="Take a snapshot after each scheduled backfill, and keep this many of those."
    )
    raw_cache: SettingsPath | None = Field(
        None, description="Where a `raw` that is a [URL](remote.md) is cached. By default, `~/.cache/robo_assets`."
    )
    raw_cache_gb: float = Field(50, gt=0, description="How much of that raw data the cache holds.")
    retry_seconds: float = Field(
        300, ge=0, description="How long a request to a URL is tried again before the run fails."
    )

    @model_validator(mode="before")
    @classmethod
    def _mirror_a_url(cls, values: Any, info: ValidationInfo) -> Any:
        url = plain_url(str(values.get("raw"))) if cls.takes_urls and isinstance(values, dict) else None
        if not url:
            return values
        cache = local_path(str(values.get("raw_cache") or cache_folder()), settings_folder(info))
        return values | {"raw": stand_in(url, cache)}

    def list_remote(self, since: float) -> None:
        """If `raw` is a URL, sees to it that its mirror shows a listing which began after `since`."""
        mirror = Mirror.around(self.raw)
        if mirror:
            mirror.refresh(self.raw, int(self.raw_cache_gb * 1e9), self.retry_seconds, since)

    @model_validator(mode="after")
    def _raw_stays_read_only(self) -> Self:
        if self.out.resolve().is_relative_to(self.raw.resolve()):
            raise ValueError(f"out ({self.out}) lies inside raw ({self.raw}), which is never written to")
        for name, folder in (("raw", self.raw), ("out", self.out)) if self.snapshots else ():
            if self.snapshots and self.snapshots.resolve().is_relative_to(folder.resolve()):
                raise ValueError(f"snapshots ({self.snapshots}) lies inside {name}, whose readers would find its files")
        return self


class Compute(Settings):
    """The `[compute]` table. Nothing in it shapes an output."""

    backend: Literal["local", "ray"] = Field("local", description="Where items are built.")
    address: str = Field("auto", description="The Ray cluster to join, as `host:port`.")
    workers: int | None = Field(
        None, ge=1, description="CPU workers. By default, a fair share of the machine's cores, or all of a cluster's."
    )
    gpu_tags: dict[str, str] = Field({}, description="A team's own Dagster tags for the GPU assets.")
