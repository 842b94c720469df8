"""The `hdf5` source: one file, or the files of one folder. Each holds one episode, or many as numbered groups."""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from statistics import mode

from msgspec import Struct, structs

from robo_assets.engine.errors import BadInput, UsageError, first_few
from robo_assets.engine.files import list_folder, printable
from robo_assets.episodes.clock import is_same_rate, usual_rate
from robo_assets.episodes.notes import some_episodes
from robo_assets.episodes.record import Episode, Schema, View
from robo_assets.episodes.source import Ref, Source, chunk_of
from robo_assets.episodes.sources.hdf5.maniskill import read_control, with_mode
from robo_assets.episodes.sources.hdf5.outline import (
    LIBERO,
    MANISKILL,
    OTHER,
    RDT_TEXTS,
    Contents,
    Hdf5Entry,
    Hdf5Layout,
    Outline,
    agreed,
    leaf,
    libero_task,
    misfit,
)
from robo_assets.episodes.sources.hdf5.side_files import SideFiles
from robo_assets.episodes.sources.labels import best_instruction, find_instruction, find_rate
from robo_assets.episodes.sources.pixels import colour_warnings
from robo_assets.episodes.split_names import plain_split

_SUFFIXES = (".hdf5", ".h5", ".hdf")
_LISTING_VERSION = 4
_LIBERO_FPS = 20.0
# A longer number is a time or a hash, and would give each episode a partition of its own.
_NUMBER = re.compile(r"(?<![0-9a-f])\d{1,5}$|(?<=episode)\d{1,6}$|(?<=episode_)\d{1,6}$|(?<=demo_)\d{1,6}$", re.ASCII)


class _FolderIndex(Struct):
    schema: Schema | str
    """Or why no episode can be read."""
    partitions: dict[str, list[tuple[str, Hdf5Entry]]]
    """Each episode with its file."""
    layout: Hdf5Layout = Hdf5Layout(OTHER)
    colours: dict[str, str] = {}
    warnings: list[str] = []


class Hdf5(Source):
    nests = True
    reads_urls = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return bool(_files_in(root))

    def schema(self) -> Schema:
        schema = self._index.schema
        if isinstance(schema, str):
            raise BadInput(schema)
        return schema

    def partitions(self) -> Sequence[str]:
        return list(self._index.partitions)

    def lists_all_of(self, partition: str) -> bool:
        """A demo that its file no longer has was removed on purpose. A file that is gone may only be out of reach."""
        return any(entry.group for _, entry in self._index.partitions.get(partition, ()))

    def episodes(self, partition: str) -> Iterable[Ref]:
        texts = [RDT_TEXTS] if self._has_rdt_texts else []
        for name, entry in self._index.partitions.get(partition, ()):
            splits = set(map(plain_split, entry.masks))
            split = next((split for split in ("test", "val") if split in splits), "train")
            fault = entry.outline if isinstance(entry.outline, str) else ""
            place = [entry.group, entry.masks, "" if texts else entry.task or self._folder_task]
            files = [name, *texts] if name in self._files else []
            yield Ref(self._id(name, entry), files, place, split, fault, entry.rows, rows=entry.rows)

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
        index = self._index
        warnings = list(index.warnings)
        if self.named.finds_colours and isinstance(index.schema, Schema):
            warnings += colour_warnings(index.schema.cameras, index.colours)
        without_task = [
            (name, entry)
            for entries in index.partitions.values()
            for name, entry in entries
            if isinstance(entry.outline, int) and not (entry.task or entry.has_usual_task or self._has_rdt_texts)
        ]
        episodes = some_episodes(self._id(name, entry) for name, entry in without_task)
        if without_task and self._folder_task:
            warnings.append(
                f"No instruction is recorded for {episodes}, so the task is made from the folder's name: "
                f"{self._folder_task!r}. `instruction` sets another"
            )
        elif without_task and index.layout.name == LIBERO:
            warnings.append(
                f"No instruction is recorded for {episodes}, so the task is made from each file's name, "
                f"such as {libero_task(without_task[0][0])!r}"
            )
        return warnings

    @cached_property
    def _is_folder(self) -> bool:
        return self.root.is_dir()

    @cached_property
    def _has_rdt_texts(self) -> bool:
        return (self.folder / RDT_TEXTS).exists()

    @cached_property
    def _names(self) -> list[str]:
        return _files_in(self.root)

    @cached_property
    def _files(self) -> dict[str, str]:
        """Those that have a name that an id can be made of."""
        folder = self.folder
        return {name: f"{folder}/{name}" for name in self._names if _readable(name) == name}

    @cached_property
    def _folder_task(self) -> str:
        """ALOHA's own recorder keeps no instruction, and names the folder for the task."""
        if not self._index.layout.is_aloha or self.named.instruction:
            return ""
        folder = Path(os.path.abspath(self.folder))
        return printable((folder.parent if plain_split(folder.name) else folder).name.replace("_", " "))

    def _id(self, name: str, entry: Hdf5Entry) -> str:
        parts = [self._stem(name) if self._is_folder or not entry.group else "", leaf(entry.group)]
        return "/".join(filter(None, parts))

    def _stem(self, name: str) -> str:
        """The whole name, if another file has the same stem and an earlier suffix."""
        stem, _, suffix = name.rpartition(".")
        first = next((each for each in _SUFFIXES if stem + each in self._files), f".{suffix}")
        return stem if name == stem + first else name

    @cached_property
    def _index(self) -> _FolderIndex:
        named, has_texts, side_files = self.named, self._has_rdt_texts, SideFiles(self.folder)
        key = [_LISTING_VERSION, named.state, named.action, has_texts]

        def read(path: str) -> Contents:
            from robo_assets.episodes.sources.hdf5.contents import read_contents

            return read_contents(Path(path), named, has_texts)

        def each() -> _FolderIndex:
            get = self.cache.get
            files = {name: get(name, [path], key, Contents, partial(read, path)) for name, path in self._files.items()}
            for name in (_readable(name) for name in self._names if name not in self._files):
                files[name] = Contents(
                    [], [Hdf5Entry("", f"the name of {self.folder / name} is not UTF-8 text. Rename it")]
                )
            return self._indexed(files, side_files)

        # Two levels: an unchanged folder costs one read, and a changed one opens only the files that changed.
        paths = [*self._files.values(), *side_files.paths]
        return self.cache.get(
            "index", paths, [key, named.cameras, named.depth, list(map(_readable, self._names))], _FolderIndex, each
        )

    def _indexed(self, files: dict[str, Contents], side_files: SideFiles) -> _FolderIndex:
        has_aloha = any(outline.layout.is_aloha for each in files.values() for outline in each.outlines)
        features = [
            name
            for name, each in files.items()
            if has_aloha and "features" in name and all(outline.layout.name == OTHER for outline in each.outlines)
        ]
        files = {name: files[name] for name in sorted(files.keys() - {*features}, key=_naturally)}
        for name, entry in _sound_entries(files):
            records = side_files.records(name, entry.group)
            entry.fps = entry.fps or find_rate(*records)
            if not entry.has_usual_task:
                entry.task = best_instruction(entry.task, find_instruction(*records))
        index = _FolderIndex(str(next(iter(files.values())).episodes[0].outline), {})
        if any(each.outlines for each in files.values()):
            self._agree(files, index)
        if features:
            index.warnings.append(f"Passed over {first_few(features)}: ACT's stored features are not episodes")
        beside = [f"{name}: {path}" for name, each in files.items() for path in each.passed_over]
        if beside:
            index.warnings.append(f"Passed over {first_few(beside)}, beside episodes that are numbered as demo_7 is")
        index.warnings += [f"No instruction or rate is taken from a side file: {why}" for why in side_files.faults[:3]]
        for name, contents in files.items():
            for entry in contents.episodes:
                number = _NUMBER.search(leaf(entry.group) or name.rpartition(".")[0])
                above = f"{self._stem(name)}/" if entry.group and self._is_folder else ""
                index.partitions.setdefault(above + chunk_of(int(number[0]) if number else 0), []).append((name, entry))
        return index

    def _agree(self, files: dict[str, Contents], index: _FolderIndex) -> None:
        """Gives the index the schema of most episodes, and each of the others its fault."""
        self._require_alike({name: each for name, each in files.items() if each.outlines and each.episodes[0].group})
        index.layout, schema = agreed([vote for each in files.values() for vote in _votes(each)], self.named)
        if index.layout.name == MANISKILL:
            schema = with_mode(schema, self._control_mode(files))
        names = self._camera_names(schema)
        rate = usual_rate(entry.fps for _, entry in _sound_entries(files))
        noted, without_rate, with_rate = defaultdict(list), list[str](), list[str]()
        for name, entry in _sound_entries(files):
            outline = files[name].outlines[int(entry.outline)]
            problem = misfit(outline, index.layout, schema, self.named)
            if not problem and rate and entry.fps and not is_same_rate(rate, entry.fps):
                problem = f"records {entry.fps:g} Hz, and the folder's other episodes {rate:g} Hz; move it elsewhere"
            if problem:
                entry.outline = f"{self._files[name]}{entry.group and ': '}{entry.group} {problem}"
                continue
            (with_rate if entry.fps else without_rate).append(self._id(name, entry))
            index.colours |= {names[path]: why for path, why in outline.colours.items() if path in names}
            for note in outline.notes:
                noted[note].append(self._id(name, entry))
        index.warnings += [f"In {some_episodes(ids)}, {note}" for note, ids in noted.items()]
        if without_rate and index.layout.name == LIBERO and rate in (None, _LIBERO_FPS):
            rate = _LIBERO_FPS
            index.warnings.append(f"No rate is recorded for {some_episodes(without_rate)}; LIBERO runs at {rate:g} Hz")
        elif without_rate and with_rate:
            index.warnings.append(f"No rate is recorded for {some_episodes(without_rate)}; the rest have {rate:g} Hz")
            rate = None
        cameras = {names[path]: view for path, view in schema.cameras.items()}
        index.schema = structs.replace(schema, fps=rate, cameras=cameras, depth=self._named_depth(schema))

    def _control_mode(self, files: dict[str, Contents]) -> str:
        """ManiSkill's, of most episodes. Gives each its rate, and those in another mode their fault."""
        controls = {name: read_control(Path(self._files[name])) for name, each in files.items() if each.outlines}
        modes = [(name, entry, controls[name][0].get(entry.group, "")) for name, entry in _sound_entries(files)]
        usual = mode([own for _, _, own in modes if own] or [""])
        for name, entry, own in modes:
            entry.fps = entry.fps or controls[name][1]
            if own not in ("", usual):
                problem = f"is in the control mode {own}, and the other episodes in {usual}; move it elsewhere"
                entry.outline = f"{self._files[name]}: {entry.group} {problem}"
        return usual

    def _named_depth(self, schema: Schema) -> dict[str, View]:
        """As for colour, but the end of a path must also say that it is depth."""
        leaves = Counter(map(leaf, schema.all_cameras))
        asked = () if isinstance(self.named.depth, bool) else self.named.depth
        short = [
            path for path in schema.depth if path not in asked and leaves[leaf(path)] == 1 and "depth" in leaf(path)
        ]
        return {leaf(path) if path in short else path: view for path, view in schema.depth.items()}

    def _camera_names(self, schema: Schema) -> dict[str, str]:
        """The end of a camera's path, unless that is ambiguous or the settings give all of it."""
        leaves, asked = Counter(map(leaf, schema.cameras)), self.named.cameras or ()
        return {path: path if path in asked or leaves[leaf(path)] > 1 else leaf(path) for path in schema.cameras}

    def _require_alike(self, files: dict[str, Contents]) -> None:
        """Files of many episodes are datasets in themselves, and robomimic keeps several forms of one side by side."""
        kinds = defaultdict(list)
        for name, contents in files.items():
            layout, schema = agreed(_votes(contents), self.named)
            asked = self.named.cameras
            cameras = sorted(leaf(path) for path in schema.cameras if asked is None or {path, leaf(path)} & {*asked})
            wanted = schema.state if self.named.state is None else self.named.state
            state = [path for path in wanted if path in schema.columns]
            shown = ", ".join(cameras) or "none"
            kinds[f"{layout.name} (cameras: {shown}; state's width: {schema.width(state)})"].append(name)
        if len(kinds) > 1:
            found = " but ".join(f"{kind} in {first_few(names)}" for kind, names in list(kinds.items())[:3])
            raise UsageError(f"the files in {self.root} cannot be merged: it is {found}. Set `raw` to one file")


def _files_in(root: Path) -> list[str]:
    if root.is_file():
        return [root.name] if root.suffix.lower() in _SUFFIXES else []
    return [entry.name for entry in list_folder(root) if entry.name.lower().endswith(_SUFFIXES) and not entry.is_dir()]


def _readable(name: str) -> str:
    """In a locale that is not UTF-8 no name can be judged, and the engine asks for one that is."""
    return os.fsencode(name).decode(errors="backslashreplace") if sys.getfilesystemencoding() == "utf-8" else name


def _sound_entries(files: dict[str, Contents]) -> list[tuple[str, Hdf5Entry]]:
    return [(name, entry) for name, each in files.items() for entry in each.episodes if isinstance(entry.outline, int)]


def _votes(contents: Contents) -> list[tuple[Outline, int]]:
    counts = Counter(entry.outline for entry in contents.episodes)
    return [(outline, counts[place]) for place, outline in enumerate(contents.outlines)]


def _naturally(name: str) -> tuple[str, str]:
    """`episode_2` before `episode_10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
