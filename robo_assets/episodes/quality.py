"""The measures by name, and the settings that act on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from robo_assets.engine.errors import unknown
from robo_assets.engine.settings import DatasetSettings, Settings, SettingsPath
from robo_assets.episodes.marks_home import MarksHome

MEASURES_STEP = "measures"


@dataclass(frozen=True)
class Measure:
    description: str
    flag: str = ""
    """What the review page calls an episode that reaches `notable`. It filters nothing."""
    notable: float = float("inf")
    needs_pictures: bool = False


MEASURES = {
    "seconds": Measure("The episode's length."),
    "idle_share": Measure("The share of the time in which the robot is at rest.", "idle", 0.5),
    "idle_start_seconds": Measure("The rest before its first motion.", "late start", 2),
    "idle_end_seconds": Measure("The rest after its last motion.", "late end", 2),
    "spike": Measure("The largest jump out and back, as a multiple of the largest ordinary step.", "spike", 5),
    "roughness_hz": Measure("How often the velocity swings. Smooth motion scores low."),
    "constant_dimensions": Measure("How many numbers of the state and the action never change."),
    "stuck_seconds": Measure("The longest that one number of the state repeats exactly while the robot moves."),
    "gap_seconds": Measure("The most that a step of the recorded clock is off.", "clock gap", 0.25),
    "age_ms": Measure("The oldest sample in any row, where streams have clocks of their own.", "stale", 100),
    "dropped_frames": Measure("How many samples the worst of those streams lacks, by its own beat."),
    "failed": Measure("1 if the source says that the task failed, and 0 if that it succeeded.", "failed", 1),
    "black_share": Measure("The share of black frames, in the worst camera.", "black", 0.05, True),
    "frozen_seconds": Measure("The longest that a picture stands while the robot moves.", "frozen", 1.5, True),
    "sharpness": Measure("The contrast of fine detail, in the softest camera.", needs_pictures=True),
}


class Limit(Settings):
    min: float | None = Field(None, description="Episodes that measure less are left out.")
    max: float | None = Field(None, description="Episodes that measure more are left out.")

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min is {self.min:g} and max {self.max:g}, which no episode can meet")
        return self


class QualitySettings(DatasetSettings):
    measure_pictures: bool = Field(
        True,
        description="Measure sampled frames, and decode every frame that is copied, so that damage is rejected. "
        "Without it, a copied clip's statistics come from one frame.",
    )
    limits: dict[str, Limit] = Field({}, description="From a measure to its `min`, its `max`, or both.")
    drop_duplicates: bool = Field(False, description="Of the episodes with one fingerprint, keep only the first.")
    trim_idle: bool = Field(False, description="Cut the rest at both ends of each episode, rows and frames together.")
    trim_margin_seconds: float = Field(0.5, ge=0, le=3600, description="The rest that `trim_idle` leaves at each end.")
    marks: SettingsPath | None = Field(
        None, description="The text file of the review page's marks. By default `<out>.marks.txt`, beside `out`."
    )
    keep_ranges_column: str | None = Field(
        None, min_length=1, description="The commanded joint velocities. Set it to write openpi's `keep_ranges.json`."
    )

    @field_validator("limits")
    @classmethod
    def _are_of_measures(cls, limits: dict[str, Limit]) -> dict[str, Limit]:
        unknown_names = sorted(limits.keys() - MEASURES.keys())
        if unknown_names:
            raise ValueError(
                f"{unknown('measure', unknown_names[0], MEASURES)}. The measures are {', '.join(MEASURES)}"
            )
        return {name: limits[name] for name in MEASURES if name in limits}

    @model_validator(mode="after")
    def _can_be_applied(self) -> Self:
        for name in self.limits:
            if MEASURES[name].needs_pictures and not self.measure_pictures:
                raise ValueError(f"`limits` has {name}, which needs `measure_pictures`")
        if self.marks and self.marks.resolve().is_relative_to(self.raw.resolve()):
            raise ValueError(f"marks ({self.marks}) lies inside raw ({self.raw}), which is never written to")
        return self

    @property
    def marks_home(self) -> MarksHome:
        return MarksHome(self.out, self.marks)

    @property
    def marks_file(self) -> Path:
        return self.marks_home.file
