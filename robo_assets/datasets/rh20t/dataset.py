"""The `rh20t` kind: partitions are a configuration's task, and items are a scene's camera."""

import glob
from collections.abc import Sequence, Set
from functools import cached_property
from pathlib import Path
from typing import Any

from robo_assets.datasets.rh20t.filters import unwanted
from robo_assets.datasets.rh20t.settings import Rh20tSettings
from robo_assets.datasets.rh20t.splits import Rh20tSplitter
from robo_assets.datasets.rh20t.texts import Texts
from robo_assets.datasets.rh20t.tfrecords import TfrecordsStep
from robo_assets.engine.dataset import Dataset
from robo_assets.engine.errors import UsageError, first_few, unknown
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.splitter import Splitter
from robo_assets.engine.step import Built, Item, Step
from robo_assets.episodes.sources.rh20t.metadata import read_instructions, read_rating
from robo_assets.episodes.sources.rh20t.tree import (
    INSTRUCTIONS_FILE,
    RDT_INSTRUCTIONS_FILE,
    SceneCamera,
    SceneFolder,
    Tree,
    find_timestamps,
    list_videos,
    parse_scene,
    scan,
)

_SCENE_PATTERN = "RH20T_cfg<1-7>/task_NNNN_user_NNNN_scene_NNNN_cfg_NNNN"


class Rh20tDataset(Dataset[Rh20tSettings, SceneCamera]):
    kind = "rh20t"
    settings_model = Rh20tSettings
    source_name = "raw_scenes"
    source_description = "The scenes of one robot configuration and task, with each scene's cameras."
    item_noun = "cameras"

    def partitions(self) -> Sequence[str]:
        if not self._tree.scenes:
            raise UsageError(f"{self.settings.raw} holds no RH20T scene; looked in it for {_SCENE_PATTERN}")
        return list(self._tree.scenes)

    def items(self, partition: str) -> Sequence[Item[SceneCamera]]:
        if self._settings_error:
            raise UsageError(self._settings_error)
        scenes = self._tree.scenes.get(partition, [])
        ratings = self._ratings(partition, scenes)
        return [item for scene in scenes for item in self._cameras(scene, ratings.get(scene.folder))]

    def unwanted(self, partition: str, item: str) -> str | None:
        folder, _, serial = item.rpartition("/cam_")
        scene = parse_scene(folder)
        if scene is None:
            return None
        instruction = self._instructions.get(scene.task) if self.settings.instructions_file.exists() else None
        return unwanted(SceneCamera(scene, serial, "", "", instruction, None), self.settings)

    def contents(self, built: Built) -> Set[str]:
        """Whatever task its folder is named for."""
        return {hash_value(sorted(built.input_hashes()))}

    def steps(self) -> Sequence[Step[SceneCamera]]:
        texts = [Texts(self.settings, self.cache)] if self.settings.text_encoder else []
        return [TfrecordsStep(self.settings), *texts]

    def splitter(self) -> Splitter:
        return Rh20tSplitter(self.settings)

    def warnings(self) -> Sequence[str]:
        folders = self._tree.unrecognised
        if not folders:
            return ()
        return (f"passed over {first_few(folders)}: scenes are looked for only in {_SCENE_PATTERN}",)

    @classmethod
    def recognise(cls, folder: Path) -> dict[str, Any] | None:
        if not scan(folder).scenes:
            return None
        renamed = folder.absolute() / RDT_INSTRUCTIONS_FILE
        use_renamed = renamed.is_file() and not renamed.with_name(INSTRUCTIONS_FILE).exists()
        return {"instructions": str(renamed)} if use_renamed else {}

    @classmethod
    def write_sample(cls, folder: Path) -> dict[str, Any] | None:
        from robo_assets.datasets.rh20t.sample import write_sample

        return write_sample(folder)

    @cached_property
    def _tree(self) -> Tree:
        return scan(self.settings.raw)

    @cached_property
    def _settings_error(self) -> str | None:
        """A choice of what the data does not have, which would leave out and retire what was meant."""
        settings, scenes = self.settings, [scene for each in self._tree.scenes.values() for scene in each]
        present = sorted({scene.configuration for scene in scenes})
        chosen = settings.configurations or present
        if present and not any(each in present or self._was_built(f"RH20T_cfg{each}/*/*") for each in chosen):
            return f"configurations is {list(chosen)}, and {settings.raw} has only {present}"
        lacking, serials = set(settings.cameras or ()), set[str]()
        for scene in scenes:
            if lacking <= serials:
                return None
            serials.update(serial for serial, _, _ in list_videos(settings.raw, scene) if serial)
        for serial in sorted(lacking - serials) if serials else ():
            if not self._was_built(f"*/*/cam_{glob.escape(serial)}"):
                return f"cameras: {unknown('camera', serial, serials)}. {settings.raw} has {first_few(sorted(serials))}"
        return None

    def _was_built(self, pattern: str) -> bool:
        """Raw data may be deleted once it is built."""
        return any(self.settings.out.glob(f"tfrecords/{pattern}.tfrecord"))

    @cached_property
    def _instructions(self) -> dict[str, str]:
        return read_instructions(self.settings.instructions_file)

    def _cameras(self, scene: SceneFolder, rating: int | str | None) -> list[Item[SceneCamera]]:
        instruction = self._instructions.get(scene.task)
        items = []
        for serial, video_file, size in list_videos(self.settings.raw, scene) or [(None, "", 0)]:
            camera = SceneCamera(
                scene, serial, video_file, find_timestamps(self.settings.raw, video_file), instruction, rating
            )
            items.append(Item(camera.folder, camera, weight=size))
        return items

    def _ratings(self, partition: str, scenes: list[SceneFolder]) -> dict[str, int | str]:
        if self.settings.min_rating is None:
            return {}
        files = {scene.folder: f"{self.settings.raw}/{scene.metadata_file}" for scene in scenes if not scene.human}
        return self.cache.get(
            f"ratings-{partition}",
            list(files.values()),
            list(files.values()),
            dict[str, int | str],
            lambda: {folder: read_rating(file) for folder, file in files.items()},
        )
