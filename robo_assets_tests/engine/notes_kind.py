"""A tiny kind for testing the engine: text files in, transformed text out. What a file says decides how it fails."""

import ctypes
import errno
import os
import signal
import time
from pathlib import Path

import pyarrow as pa

from robo_assets.engine.dataset import Dataset
from robo_assets.engine.errors import BadInput, CheckFailed, Filtered, UsageError
from robo_assets.engine.files import list_folder
from robo_assets.engine.split_rule import SplitSettings
from robo_assets.engine.splitter import Splitter
from robo_assets.engine.step import WHOLE, Check, Item, Part, Picture, Step

STYLES = {"upper": str.upper, "reversed": lambda text: text[::-1], "title": str.title}


class NotesSettings(SplitSettings):
    styles: tuple[str, ...] = ("upper", "reversed")
    ending: str = ""
    repeat: int = 1
    leave_out: tuple[str, ...] = ()
    costly: bool = False
    on_gpu: bool = False
    log: str | None = None


def misbehave(text, file, settings):
    command, _, argument = text.partition(" ")
    if command == "once":
        flag, _, rest = argument.partition(" ")
        if not os.path.exists(flag):
            Path(flag).touch()
            misbehave(rest, file, settings)
    elif command == "bad":
        raise BadInput(f"{file} says {text!r}; wanted anything else")
    elif command == "dull":
        raise Filtered("dull")
    elif command == "segfault":
        ctypes.string_at(0)
    elif command == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif command == "sleep":
        time.sleep(float(argument))
    elif command == "full":
        raise OSError(errno.ENOSPC, "No space left on device")
    elif command == "bug":
        raise KeyError("a bug")
    elif command == "grow":
        file.write_text("grown since")
    elif command == "unmount":
        settings.raw.rename(settings.raw.with_name("unmounted"))
        raise BadInput("cannot be read")


class NotesStep(Step):
    version = 1
    description = "For tests."

    def __init__(self, settings):
        self.settings = settings

    def places(self, partition, item):
        return [f"{self.name}/{item}.txt"]

    def log(self, *words):
        if self.settings.log:
            with open(self.settings.log, "a") as file:
                print(self.name, *words, file=file)


class Styled(NotesStep):
    name = "styled"

    def recipes(self):
        return {style: {"ending": self.settings.ending if style == "upper" else ""} for style in self.settings.styles}

    def describe(self, item, upstream):
        if item.id in self.settings.leave_out:
            raise Filtered("left out")
        reads = [item.source, "shared.txt"]
        return {style: Part(reads, writes=[f"styled/{item.id}/{style}.txt"]) for style in self.settings.styles}

    def places(self, partition, item):
        return [f"styled/{item}/{style}.txt" for style in self.settings.styles]

    def expected(self, job, style):
        text = (self.settings.raw / job.item.source).read_text()
        return STYLES[style](text) + self.recipes()[style]["ending"]

    def build(self, job):
        file = self.settings.raw / job.item.source
        misbehave(file.read_text(), file, self.settings)
        if file.read_text() == "unwritable":
            raise BadInput(f"{job.output('upper')} came out empty")
        for style in job.parts:
            self.log(job.item.id, style)
            job.output(style).write_text(self.expected(job, style))
            job.count(style, files=1)

    def adopt(self, job, part):
        if job.output(part).read_text() != self.expected(job, part):
            raise BadInput("differs")

    def checks(self):
        return [Check("upper_case", "The upper style has no small letter.", self.check_case)]

    def check_case(self, built):
        text = built.output("upper").read_text()
        if text != text.upper():
            raise CheckFailed(f"{text!r} has small letters")
        return {"letters": len(text)}

    def preview(self, item, built):
        return Picture(item.id, "text/plain", built.output("upper").read_bytes())

    def estimate_bytes(self, item):
        return 100


class ImpatientStyled(Styled):
    timeout_seconds = 0.5


class Repeated(NotesStep):
    name = "repeated"

    @property
    def costly(self):
        return self.settings.costly

    def recipes(self):
        return {WHOLE: {"repeat": self.settings.repeat}}

    def describe(self, item, upstream):
        return {WHOLE: Part([item.source], writes=[f"repeated/{item.id}.txt"])}

    def build(self, job):
        self.log(job.item.id)
        job.output().write_text((self.settings.raw / job.item.source).read_text() * self.settings.repeat)


class RepeatedOnGpu(Repeated):
    gpu = True

    def build(self, job):
        started = time.time()
        time.sleep(0.1)
        job.record(device=os.environ["CUDA_VISIBLE_DEVICES"], process=os.getpid(), span=[started, time.time()])
        super().build(job)


class Index(NotesStep):
    name = "index"
    withdrawn_first = True

    def recipes(self):
        return {WHOLE: {"styles": sorted(self.settings.styles)}}

    def describe(self, item, upstream):
        return {WHOLE: Part(writes=[f"index/{item.id}.txt"])}

    def build(self, job):
        self.log(job.item.id)
        receipts = [receipt for built in job.upstream.values() for receipt in built.receipts.values()]
        job.output().write_text("\n".join(sorted(output.path for each in receipts for output in each.outputs)))


class NotesSplitter(Splitter):
    version = 1
    description = "For tests."

    def __init__(self, settings):
        self.settings = settings

    def wanted(self):
        return self.settings.wanted_splits()

    def write(self, run):
        lists = {}
        for partition in run.partitions:
            ids = [item["index"].id for item in run.built(partition)]
            splits = [self.settings.split_of(each) for each in ids]
            columns = {"id": ids, "split": splits, "group": ids}
            run.add(pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()}))
            for each, split in zip(ids, splits, strict=True):
                lists.setdefault(split, []).append(each)
        for split, ids in lists.items():
            run.output(f"{split}.txt").write_text("\n".join(ids))


class NotesDataset(Dataset):
    kind = "notes"
    settings_model = NotesSettings
    source_name = "raw_notes"
    source_description = "Text files."
    item_noun = "notes"
    first_step = Styled

    def partitions(self):
        if not (found := [entry.name for entry in list_folder(self.settings.raw) if entry.is_dir()]):
            raise UsageError("no folder of notes")
        return found

    def items(self, partition):
        files = [entry.name for entry in list_folder(self.settings.raw / partition)]
        if "unreadable" in files:
            raise BadInput(f"{partition} cannot be listed")
        return [Item(name.removesuffix(".txt"), f"{partition}/{name}") for name in files]

    def unwanted(self, partition, item):
        return "left out" if item in self.settings.leave_out else None

    def steps(self):
        repeated = RepeatedOnGpu if self.settings.on_gpu else Repeated
        return [self.first_step(self.settings), repeated(self.settings), Index(self.settings)]

    def splitter(self):
        return NotesSplitter(self.settings)


class ImpatientDataset(NotesDataset):
    first_step = ImpatientStyled


def write_notes(raw, **partitions):
    """`a=3` writes the notes a0, a1 and a2 into the partition a."""
    for partition, count in partitions.items():
        (raw / partition).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            (raw / partition / f"{partition}{number}.txt").write_text(f"note {partition}{number}")
