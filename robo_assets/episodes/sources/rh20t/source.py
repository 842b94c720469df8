"""The `rh20t` source: one configuration's folder, in which an episode is a scene with all its cameras."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from statistics import mode
from typing import Any

from robo_assets.engine.errors import BadInput, UsageError, counted, first_few
from robo_assets.engine.files import list_folder, naming_lfs_pointers, printable
from robo_assets.engine.remote.fetching import fetched
from robo_assets.episodes.cameras import Picked, VideoCamera
from robo_assets.episodes.record import Episode, Feature, Schema, View
from robo_assets.episodes.source import Ref, Source
from robo_assets.episodes.sources.rh20t import tree
from robo_assets.episodes.sources.rh20t.clocks import FPS, aligned
from robo_assets.episodes.sources.rh20t.columns import (
    ACTION,
    CLOCK,
    MEANINGS,
    STATE,
    logged_columns,
    read_columns,
    tracks_of,
)
from robo_assets.episodes.sources.rh20t.depth import depth_at, depth_files
from robo_assets.episodes.sources.rh20t.logs import read_frame_times
from robo_assets.episodes.sources.rh20t.metadata import is_undescribed, read_instructions, read_rating
from robo_assets.episodes.sources.rh20t.tree import DEGREES_OF_FREEDOM, SceneFolder

_SAMPLE_SCENES = 5
_USUAL_VIEW = View(360, 640)
_LEAST_SUCCESSFUL_RATING = 2
_LOGS = ("tcp_base", "gripper", "joint")
_READ = {"metadata.json", "transformed", "color", "color.mp4", "timestamps.npy", *(f"{log}.npy" for log in _LOGS)}


class Rh20t(Source):
    reads_urls = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return bool(tree.scenes_in(root))

    def schema(self) -> Schema:
        if not self._sample:
            raise BadInput(f"{self.root} has no scene of a robot in configuration 1 to 7; human ones hold no state")
        if not self._have:
            raise BadInput(f"{self.root} has no cam_*/color.mp4 in any scene; unpack the archive of its videos too")
        logged, scene = logged_columns(self._sample[0]), self._sample[0]
        absent = [name for name in logged if name not in (*STATE, *ACTION) and not self._is_logged(name)]
        columns = {name: column.feature for name, column in logged.items() if name not in absent} | {
            CLOCK: Feature("float64")
        }
        left_out = dict.fromkeys(absent, "the first scenes do not log it")
        unread = [name for name in self._unread(scene) if not (self._depth and name in ("depth", "depth.mp4"))]
        left_out |= dict.fromkeys(unread, "only colour, depth, joints, the gripper and `tcp_base` are read")
        left_out["the gripper's values after its width"] = "they differ between grippers"
        if DEGREES_OF_FREEDOM[scene.configuration] == 7:
            left_out["the joint log's values after the angles"] = "they differ between arms"
        cameras = {}
        for serial, have in sorted(self._have.items()):
            if self._is_offered(serial):
                cameras[self._name(serial)] = self._view(serial)
            else:
                left_out[self._name(serial)] = f"only {have:,} scenes have it; name it in `cameras` to keep just those"
        robot = tree.ARMS[scene.configuration]
        depth = {_depth_name(serial): view for serial, view in self._depth.items()}
        return Schema(
            FPS,
            columns,
            cameras,
            STATE,
            ACTION,
            left_out,
            robot_type=robot,
            clock=CLOCK,
            meanings=MEANINGS,
            depth=depth,
        )

    def partitions(self) -> Sequence[str]:
        return list(self._by_task)

    def episodes(self, partition: str) -> Iterable[Ref]:
        # Without cameras, one still sets the rows' times.
        asked = [name.removeprefix("cam_") for name in self.named.cameras or ()]
        serials = asked or sorted(filter(self._is_offered, self._have))[: None if self.named.cameras is None else 1]
        with_depth = [serial for serial in self._depth if self.named.wants_depth(_depth_name(serial))]
        for scene in self._by_task.get(partition, ()):
            videos, text = self._videos[scene], self._instructions.get(scene.task, "")
            cameras = [
                [serial, videos[serial][0], tree.find_timestamps(self.root, videos[serial][0])]
                for serial in serials
                if serial in videos
            ]
            files = [
                *(file for camera in cameras for file in camera[1:]),
                *map(scene.log_file, _LOGS),
                scene.metadata_file,
            ]
            place: list[Any] = ["" if is_undescribed(text) else text, cameras]
            depth = {serial: list(depth_files(self.root, scene, serial)) for serial in with_depth}
            if depth:
                files, place = list(dict.fromkeys([*files, *chain(*depth.values())])), [*place, depth]
            weight = sum(videos[serial][1] for serial, _, _ in cameras)
            yield Ref(scene.folder, files, place, fault=self._fault(scene, serials), weight=weight)

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        from robo_assets.media.video.reader import Clip

        (text, listed, *depth), scene = ref.place, tree.scene_named(ref.id)
        assert scene
        try:
            with naming_lfs_pointers(self.root / file for file in ref.files):
                clocks = {self._name(serial): read_frame_times(self.root / file) for serial, _, file in listed}
                rows = aligned(clocks, str(self.root / ref.id))
                values, borrowed = read_columns(self.root, scene, columns, listed[0][0], rows.times)
                cameras = {
                    _depth_name(serial): depth_at(rows.times, self.root / video, self.root / timestamps)
                    for serial, (video, timestamps) in dict(*depth).items()
                }
        except FileNotFoundError as error:
            raise BadInput(f"{error.filename} is missing") from None
        for (name, picks), (_, video, _) in zip(rows.picks.items(), listed, strict=True):
            whole = VideoCamera(Clip(self.root / video, len(clocks[name])))
            cameras[name] = whole if picks.tolist() == list(range(len(whole))) else Picked(whole, picks.tolist())
        metadata = self._metadata(scene) | {
            "start_ms": int(rows.times[0]),
            "dropped_frames": rows.dropped_frames,
            "worst_offset_ms": rows.worst_offset_ms,
            "borrowed_readings": borrowed,
        }
        yield Episode(values, [text] * len(rows.times), cameras, metadata)

    def warnings(self) -> Sequence[str]:
        humans = sum(scene.human for scene in self._all)
        warnings = [f"Passed over {counted(humans, 'human demonstrations')}, for lack of robot state"] if humans else []
        scenes = {scene.folder for scene in self._all}
        odd = [
            entry.name
            for entry in list_folder(self.root)
            if entry.name.startswith("task_") and entry.name not in scenes
        ]
        odd = [printable(name) for name in odd if name != tree.INSTRUCTIONS_FILE]
        if odd:
            warnings.append(f"Passed over {first_few(odd)}: not a folder that is named as RH20T names its scenes")
        return warnings

    @cached_property
    def _all(self) -> list[SceneFolder]:
        return tree.scenes_in(self.root)

    @cached_property
    def _by_task(self) -> dict[str, list[SceneFolder]]:
        scenes = defaultdict(list)
        for scene in self._videos:
            scenes[scene.task].append(scene)
        return dict(scenes)

    @cached_property
    def _videos(self) -> dict[SceneFolder, dict[str, tuple[str, int]]]:
        """For each scene of a robot and each camera, the video and its size."""
        return {
            scene: {str(serial): (file, size) for serial, file, size in tree.list_videos(self.root, scene)}
            for scene in self._all
            if not scene.human
        }

    @cached_property
    def _have(self) -> Counter[str]:
        """How many scenes have each camera's video."""
        return Counter(serial for videos in self._videos.values() for serial, (_, size) in videos.items() if size)

    @cached_property
    def _sample(self) -> list[SceneFolder]:
        """The first scenes of the configuration that most have. They stand for all in the schema."""
        known = [scene for scene in self._videos if scene.configuration in DEGREES_OF_FREEDOM]
        usual = mode([scene.configuration for scene in known] or [0])
        return [scene for scene in known if scene.configuration == usual][:_SAMPLE_SCENES]

    @cached_property
    def _depth(self) -> dict[str, View]:
        """By serial, for the cameras whose depth the first scenes have."""
        views = {}
        for serial in sorted(filter(self._is_offered, self._have)):
            files = [self.root / depth_files(self.root, scene, serial)[0] for scene in self._sample]
            files = [file for file in files if file.is_file() and file.stat().st_size]
            if files and self.named.wants_depth(_depth_name(serial)):
                stacked = self.cache.get(f"depth-{serial}", files, None, View, partial(_commonest_view, files))
                views[serial] = View(stacked.height // 2, stacked.width)
            elif files:
                views[serial] = _USUAL_VIEW  # It is only named, so nothing is opened or downloaded for it.
        return views

    @cached_property
    def _instructions(self) -> dict[str, str]:
        # Beside a link to the folder, and beside the folder itself.
        folders = (self.root, Path(os.path.abspath(self.root)).parent, self.root.resolve().parent)
        names = (tree.INSTRUCTIONS_FILE, tree.RDT_INSTRUCTIONS_FILE)
        path = next((folder / name for folder in folders for name in names if (folder / name).is_file()), None)
        if path:
            return read_instructions(path)
        if not self.named.instruction:
            raise UsageError(
                f"{folders[1] / names[0]} is not a file; download RH20T's task descriptions to there, "
                "or set `instruction`"
            )
        return {}

    def _name(self, serial: str) -> str:
        return serial if serial in (self.named.cameras or ()) else f"cam_{serial}"

    def _is_offered(self, serial: str) -> bool:
        is_asked = self._name(serial) in (self.named.cameras or ())
        return is_asked or 2 * self._have[serial] >= max(self._have.values())

    def _is_logged(self, column: str) -> bool:
        def is_in(scene: SceneFolder) -> bool:
            log = scene.log_file(logged_columns(scene)[column].log)
            with fetched(self.root, [log]), suppress(BadInput, FileNotFoundError):
                return any(len(track.times) for _, _, track in tracks_of(self.root, scene, [column]))
            return False

        files = [self.root / scene.log_file(logged_columns(scene)[column].log) for scene in self._sample]
        return self.cache.get(f"logs-{column}", files, None, bool, lambda: any(map(is_in, self._sample)))

    def _view(self, serial: str) -> View:
        found = (videos[serial] for videos in self._videos.values() if serial in videos)
        files = [self.root / file for file in [file for file, size in found if size][:_SAMPLE_SCENES]]
        return self.cache.get(f"view-{serial}", files, None, View, partial(_commonest_view, files))

    def _unread(self, scene: SceneFolder) -> list[str]:
        folders = ["", "transformed", *(f"cam_{serial}" for serial in self._videos[scene])]
        names = {entry.name for folder in folders for entry in list_folder(self.root / scene.folder / folder)}
        return sorted(names - _READ - {*folders})

    def _fault(self, scene: SceneFolder, serials: Sequence[str]) -> str:
        folder, usual = self.root / scene.folder, self._sample[0].configuration if self._sample else 0
        if not usual or DEGREES_OF_FREEDOM.get(scene.configuration) != DEGREES_OF_FREEDOM[usual]:
            return f"{folder} is named for configuration {scene.configuration}, whose arm is not that of its folder"
        if self._instructions and scene.task not in self._instructions and not self.named.instruction:
            return f"{folder} is of an unknown task: the task descriptions lack {scene.task}"
        if not serials or not self._videos[scene]:
            return f"{folder} has no cam_*/color.mp4; unpack the archive of its videos too"
        for serial in serials:
            file, size = self._videos[scene].get(serial, (f"{scene.folder}/cam_{serial}/color.mp4", 0))
            if not size:
                return f"{self.root / file} is missing or empty; choose only cameras that it has with `cameras`"
        return ""

    def _metadata(self, scene: SceneFolder) -> dict[str, Any]:
        found: dict[str, Any] = {"task": scene.task, "configuration": scene.configuration, "licence": scene.licence}
        path = self.root / scene.metadata_file
        rating = read_rating(str(path)) if path.exists() else -1
        if isinstance(rating, str):
            raise BadInput(rating)
        return found | ({"rating": rating, "success": rating >= _LEAST_SUCCESSFUL_RATING} if rating >= 0 else {})


def _depth_name(serial: str) -> str:
    return f"cam_{serial}_depth"


def _commonest_view(videos: Sequence[Path]) -> View:
    from robo_assets.media.video.reader import probe

    views = []
    for video in videos:
        with fetched(video, [video]), suppress(BadInput):
            shape = probe(video)
            views.append(View(shape.height, shape.width))
    return mode(views or [_USUAL_VIEW])
