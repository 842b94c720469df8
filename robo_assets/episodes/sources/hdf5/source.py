"""The `hdf5` source: one file, or the files of one folder. Each holds one episode, or many as numbered groups."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

from msgspec import Struct, structs

from robo_assets.engine.errors import BadInput, UsageError, first_few
from robo_assets.engine.files import list_folder
from robo_assets.episodes.record import Episode, Schema
from robo_assets.episodes.source import Ref, Source, chunk_of
from robo_assets.episodes.sources.hdf5.outline import OTHER, RDT_TEXTS, Contents, Entry, Outline, agreed, leaf, misfit

_SUFFIXES = (".hdf5", ".h5")
_LISTING_VERSION = 1
# A longer number is a time or a hash, and would give each episode a partition of its own.
_NUMBER = re.compile(r"(?<![0-9a-f])\d{1,5}$|(?<=episode)\d{1,6}$|(?<=episode_)\d{1,6}$|(?<=demo_)\d{1,6}$", re.ASCII)


class _Index(Struct):
    schema: Schema | str
    """Or why no episode can be read."""
    partitions: dict[str, list[tuple[str, Entry]]]
    """Each episode with its file."""
    passed_over: list[str] = []
    is_aloha: bool = False


class Hdf5(Source):
    nests = True
    reads_urls = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return bool(_files_in(root))

    def schema(self) -> Schema:
        if isinstance(schema := self._index.schema, str):
            raise BadInput(schema)
        return schema

    def partitions(self) -> Sequence[str]:
        return list(self._index.partitions)

    def lists_all_of(self, partition: str) -> bool:
        """A demo that its file no longer has was removed on purpose. A file that is gone may only be out of reach."""
        return any(entry.group for _, entry in self._index.partitions.get(partition, ()))

    def episodes(self, partition: str) -> Iterable[Ref]:
        texts = [RDT_TEXTS] if (self.folder / RDT_TEXTS).exists() else []
        task = self._task if self._index.is_aloha and not texts and not self.named.instruction else ""
        for name, entry in self._index.partitions.get(partition, ()):
            parts = [self._stem(name) if self._is_folder or not entry.group else "", leaf(entry.group)]
            split = "test" if "test" in entry.masks else "val" if {"valid", "val"} & {*entry.masks} else "train"
            fault = entry.outline if isinstance(entry.outline, str) else ""
            place = [entry.group, entry.masks, task]
            yield Ref("/".join(filter(None, parts)), [name, *texts], place, split, fault, entry.rows, rows=entry.rows)

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        from robo_assets.episodes.sources.hdf5.contents import open_recording
        from robo_assets.episodes.sources.hdf5.file import open_file, reading
        from robo_assets.episodes.sources.hdf5.layouts import read_rdt_texts

        (group, masks, task), path = ref.place, self.folder / ref.files[0]
        texts = read_rdt_texts(self.folder / RDT_TEXTS) if RDT_TEXTS in ref.files else {}
        with open_file(path) as file:
            recording = open_recording(file, group, self.named, bool(texts))
            with reading(path):
                episode = recording.episode(columns, path, texts["instruction"][0] if texts else task)
            episode.metadata.update(texts, **({"masks": masks} if masks else {}), file=path.name)
            yield episode

    def warnings(self) -> Sequence[str]:
        names = self._index.passed_over
        return [f"Passed over {first_few(names, 3)}: ACT's stored features are not episodes"] if names else []

    @cached_property
    def _is_folder(self) -> bool:
        return self.root.is_dir()

    @cached_property
    def _files(self) -> dict[str, str]:
        folder = self.folder
        return {name: f"{folder}/{name}" for name in _files_in(self.root)}

    @property
    def _task(self) -> str:
        """ALOHA records no instruction, and names the folder for the task."""
        folder = Path(os.path.abspath(self.folder))
        return (folder.parent if folder.name in ("train", "val", "test") else folder).name.replace("_", " ")

    def _stem(self, name: str) -> str:
        stem = name.rpartition(".")[0]
        return stem if name == f"{stem}.hdf5" or f"{stem}.hdf5" not in self._files else name

    @cached_property
    def _index(self) -> _Index:
        named, has_texts = self.named, (self.folder / RDT_TEXTS).exists()
        key = [_LISTING_VERSION, named.state, named.action, has_texts]

        def read(path: str) -> Contents:
            from robo_assets.episodes.sources.hdf5.contents import read_contents

            return read_contents(Path(path), named, has_texts)

        def each() -> _Index:
            files, get = self._files.items(), self.cache.get
            return self._indexed({name: get(name, [path], key, Contents, partial(read, path)) for name, path in files})

        # Two levels: an unchanged folder costs one read, and a changed one opens only the files that changed.
        paths = list(self._files.values())
        return self.cache.get("index", paths, [key, named.cameras, list(self._files)], _Index, each)

    def _indexed(self, files: dict[str, Contents]) -> _Index:
        has_aloha = any(outline.layout.is_aloha for each in files.values() for outline in each.outlines)
        passed_over = [
            name
            for name, each in files.items()
            if has_aloha and "features" in name and all(outline.layout.name == OTHER for outline in each.outlines)
        ]
        files = {name: files[name] for name in sorted(files.keys() - {*passed_over}, key=_naturally)}
        votes = {name: _votes(each) for name, each in files.items() if each.outlines}
        index = _Index(str(next(iter(files.values())).episodes[0].outline), defaultdict(list), passed_over)
        if votes:
            self._require_alike({name: each for name, each in votes.items() if files[name].episodes[0].group})
            layout, schema = agreed([vote for each in votes.values() for vote in each], self.named)
            index.schema, index.is_aloha = self._with_camera_names(schema), layout.is_aloha
        for name, contents in files.items():
            problems = [misfit(outline, layout, schema, self.named) for outline in contents.outlines]
            for entry in contents.episodes:
                if isinstance(entry.outline, int) and (problem := problems[entry.outline]):
                    entry.outline = f"{self._files[name]}{entry.group and ': '}{entry.group} {problem}"
                number = _NUMBER.search(leaf(entry.group) or name.rpartition(".")[0])
                above = f"{self._stem(name)}/" if entry.group and self._is_folder else ""
                index.partitions[above + chunk_of(int(number[0]) if number else 0)].append((name, entry))
        index.partitions = dict(index.partitions)
        return index

    def _with_camera_names(self, schema: Schema) -> Schema:
        """The end of a camera's path, unless that is ambiguous or the settings give all of it."""
        leaves, asked = Counter(map(leaf, schema.cameras)), self.named.cameras or ()
        names = {path: path if path in asked or leaves[leaf(path)] > 1 else leaf(path) for path in schema.cameras}
        return structs.replace(schema, cameras={names[path]: view for path, view in schema.cameras.items()})

    def _require_alike(self, files: dict[str, list[tuple[Outline, int]]]) -> None:
        """Files of many episodes are datasets in themselves, and robomimic keeps several forms of one side by side."""
        kinds = defaultdict(list)
        for name, votes in files.items():
            layout, schema = agreed(votes, self.named)
            asked = self.named.cameras
            cameras = sorted(leaf(path) for path in schema.cameras if asked is None or {path, leaf(path)} & {*asked})
            state = (
                schema.state if self.named.state is None else [at for at in self.named.state if at in schema.columns]
            )
            shown = ", ".join(cameras) or "none"
            kinds[f"{layout.label} (cameras: {shown}; state's width: {schema.width(state)})"].append(name)
        if len(kinds) > 1:
            found = " but ".join(f"{kind} in {first_few(names, 3)}" for kind, names in kinds.items())
            raise UsageError(f"the files in {self.root} cannot be merged: it is {found}. Set `raw` to one file")


def _files_in(root: Path) -> list[str]:
    if root.is_file():
        return [root.name] if root.suffix.lower() in _SUFFIXES else []
    return [at.name for at in list_folder(root) if at.name.lower().endswith(_SUFFIXES) and not at.is_dir()]


def _votes(contents: Contents) -> list[tuple[Outline, int]]:
    counts = Counter(entry.outline for entry in contents.episodes)
    return [(outline, counts[place]) for place, outline in enumerate(contents.outlines)]


def _naturally(name: str) -> tuple[str, str]:
    """`episode_2` before `episode_10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
