"""The one rule by which every source's names for its splits, and the folders above it, become train, val and test."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from robo_assets.engine.errors import UsageError, first_few

_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(
        ("val", "valid", "validation", "validate", "eval", "evaluation", "dev", "heldout", "holdout"), "val"
    ),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Words that stand beside a split's name and never in a task's: `test_unseen` is a split, and `test_tube` is not.
_QUALIFIERS = re.compile(r"\d+|set|split|data|dataset|episodes|demos|seen|unseen|novel|ood|iid|id|easy|hard")
_ENDINGS = re.compile(r"(\.(zarr|zip|hdf5|h5))+$", re.IGNORECASE)


def plain_split(name: str) -> str | None:
    """The split of a name that can be nothing else, such as `Validation` or `test_unseen`."""
    words = [word for word in _words(name) if not _QUALIFIERS.fullmatch(word)]
    return _WORDS.get(words[0]) if len(words) == 1 else None


class SplitNames:
    """`answers` is the setting `split_names`, and `paths` are those of the datasets' partitions under `raw`."""

    def __init__(self, answers: Mapping[str, str], paths: Iterable[str]) -> None:
        self._answers = answers
        self._folders = defaultdict[str, set[str]](set)
        for path in paths:
            for parent, name in _steps(path):
                self._folders[parent].add(name)
        self._known: dict[tuple[str, str], str | None] = {}

    def unknown(self, declared: Iterable[str]) -> list[str]:
        """Among the folders, and the names that sources give their splits."""
        names = {name for name in declared if self._of_declared(name) is None}
        for parent, folders in self._folders.items():
            names.update(name for name in folders if self._of_folder(parent, name) is None)
        return sorted(names)

    def split_of(self, episode_id: str, declared: str) -> str:
        """Whatever holds an episode out does so, and the name that is nearest to it says in which split."""
        splits = [(name, self._of_folder(parent, name)) for parent, name in _steps(episode_id)]
        for name, split in reversed([*splits, (declared, self._of_declared(declared))]):
            if split is None:
                raise UsageError(f"episode {episode_id}: {question([name])}, so set `split_names`")
            if split != "train":
                return split
        return "train"

    def _of_declared(self, name: str) -> str | None:
        key = ("/", name)
        if key not in self._known:
            splits = {_WORDS[word] for word in _words(name) if word in _WORDS}
            self._known[key] = self._answers.get(name) or (splits.pop() if len(splits) == 1 else None)
        return self._known[key]

    def _of_folder(self, parent: str, name: str) -> str | None:
        if (parent, name) not in self._known:
            self._known[parent, name] = self._answers.get(name) or plain_split(name) or self._by_company(parent, name)
        return self._known[parent, name]

    def _by_company(self, parent: str, name: str) -> str | None:
        """Most folders are days and tasks. The folders beside one tell whether it is a split."""
        others, words = self._folders.get(parent, set()) - {name}, _words(name)
        if any(plain_split(other) == "train" for other in others):
            return self._of_declared(name)
        if not any(word in _WORDS for word in words):
            return "train"
        if any(_subject(other) == _subject(name) for other in others):
            return self._of_declared(name)
        # `fold_val` alone may be a split, and `so100_test` a first try.
        return None if _WORDS.get(words[-1], "train") != "train" else "train"


def question(names: list[str]) -> str:
    example = ", ".join(f'"{name}" = "val"' for name in names[:3])
    return f"nothing says whether {first_few(names)} is train, val or test (answer as in {{{example}}})"


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _ENDINGS.sub("", name)).lower()
    spaced = re.sub(r"(held|hold)[\W_]out", r"\1out", spaced)
    spaced = re.sub(r"(?<![a-z])(train|val|valid|eval|test)set", r"\1 set", spaced)
    return re.findall(r"[^\W\d_]+|\d+", spaced)


def _subject(name: str) -> list[str]:
    return [word for word in _words(name) if word not in _WORDS]


def _steps(path: str) -> list[tuple[str, str]]:
    """Each folder above the last name, with the path of its own parent."""
    folders = path.split("/")[:-1]
    return [("/".join(folders[:depth]), name) for depth, name in enumerate(folders)]
