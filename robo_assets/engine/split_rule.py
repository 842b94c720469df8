"""Which split a group belongs to: a pure function of a seed and the group's key."""

from functools import cached_property
from typing import Annotated, Self

import xxhash
from pydantic import BeforeValidator, Field, model_validator

from robo_assets.engine.settings import DatasetSettings

SPLITS = ("train", "val", "test")

# Groups are often numbered, and `[3]` is how one writes that.
Group = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]


def position(seed: int, group: str) -> float:
    """A group's place in [0, 1). Stored splits depend on this never changing."""
    return (xxhash.xxh3_64_intdigest(group.encode(errors="surrogatepass"), seed) >> 11) / 2**53


class SplitSettings(DatasetSettings):
    """The settings of a kind that splits by seeded shares. A kind may redeclare a field to change its default."""

    split_seed: int = Field(0, ge=0, lt=2**63, description="Seeds the assignment of groups to splits.")
    val_share: float = Field(0.1, ge=0, le=1, description="The expected share of groups in `val`.")
    test_share: float = Field(0.0, ge=0, le=1, description="The expected share of groups in `test`.")
    train_groups: tuple[Group, ...] = Field((), description="Groups that go to `train`, whatever the seed says.")
    val_groups: tuple[Group, ...] = Field((), description="Groups that go to `val`, whatever the seed says.")
    test_groups: tuple[Group, ...] = Field((), description="Groups that go to `test`, whatever the seed says.")

    @model_validator(mode="after")
    def _splits_are_possible(self) -> Self:
        if self.val_share + self.test_share > 1:
            raise ValueError(f"val_share and test_share add up to {self.val_share + self.test_share:g}; at most 1")
        train, val, test = set(self.train_groups), set(self.val_groups), set(self.test_groups)
        twice = train & val | train & test | val & test
        if twice:
            raise ValueError(f"the group {min(twice)!r} is listed for two splits")
        return self

    @cached_property
    def listed_groups(self) -> dict[str, str]:
        lists = (self.train_groups, self.val_groups, self.test_groups)
        return {group: split for split, groups in zip(SPLITS, lists, strict=True) for group in groups}

    def split_of(self, group: str) -> str:
        listed = self.listed_groups.get(group)
        if listed:
            return listed
        place = position(self.split_seed, group)
        # val and test grow from opposite ends, so changing one share never moves a group of the other.
        if place < self.val_share:
            return "val"
        return "test" if place >= 1 - self.test_share else "train"

    def wanted_splits(self) -> list[str]:
        listed = set(self.listed_groups.values())
        return [split for split in SPLITS if self._has_share(split) or split in listed]

    def seed_can_fill(self, split: str) -> bool:
        """Whether another `split_seed` could move groups into `split`."""
        return self._has_share(split) and sum(map(self._has_share, SPLITS)) > 1

    def _has_share(self, split: str) -> bool:
        return (1 - self.val_share - self.test_share, self.val_share, self.test_share)[SPLITS.index(split)] > 1e-12
