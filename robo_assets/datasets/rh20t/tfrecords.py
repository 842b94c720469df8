"""The `tfrecords` step: one episode file for each scene and camera."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from robo_assets.datasets.rh20t.filters import screen
from robo_assets.datasets.rh20t.parts import ALIGNMENT, RECORD
from robo_assets.datasets.rh20t.settings import Rh20tSettings
from robo_assets.engine.files import size_of
from robo_assets.engine.step import Built, Check, Column, Item, Job, Part, Picture, Step, Upstream
from robo_assets.episodes.sources.rh20t.tree import SceneCamera

# RH20T's 640x360 release is about 0.5 TB as video and 5 TB as images.
_BYTES_PER_VIDEO_BYTE = 10


class TfrecordsStep(Step[SceneCamera]):
    name = "tfrecords"
    description = "One TFRecord for each scene and camera, with frames joined to the robot's state by timestamp."
    version = 1
    tools = ("tensorflow", "opencv")
    may_mix = frozenset({"jpeg_quality"})

    def __init__(self, settings: Rh20tSettings) -> None:
        self.settings = settings

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        return {
            ALIGNMENT: self.settings.model_dump(include={"max_unmatched_share"}),
            RECORD: self.settings.model_dump(include={"width", "height", "jpeg_quality", "quaternion_order"}),
        }

    def describe(self, item: Item[SceneCamera], upstream: Upstream) -> Mapping[str, Part]:
        camera = item.source
        screen(camera, self.settings)
        log_file = camera.scene.log_file
        aligned = (camera.timestamps_file, log_file("joint"))
        reads = (camera.video_file, *aligned, log_file("gripper"), log_file("tcp"), log_file("tcp_base"))
        return {
            ALIGNMENT: Part(aligned),
            RECORD: Part(reads, {"instruction": camera.instruction}, self.places("", item.id)),
        }

    def places(self, partition: str, item: str) -> Sequence[str]:
        return (f"tfrecords/{item}.tfrecord",)

    def prepare(self) -> None:
        import_module("robo_assets.datasets.rh20t.convert")

    def build(self, job: Job[SceneCamera]) -> None:
        from robo_assets.datasets.rh20t import convert

        if RECORD in job.parts:
            convert.build_record(job, self.settings)
        else:
            convert.check_alignment(job, self.settings)

    def adopt(self, job: Job[SceneCamera], part: str) -> None:
        from robo_assets.datasets.rh20t import convert

        convert.adopt_record(job, self.settings)

    def estimate_bytes(self, item: Item[SceneCamera]) -> int:
        settings = self.settings
        video_bytes = size_of(settings.raw / item.source.video_file) or 0
        return round(video_bytes * _BYTES_PER_VIDEO_BYTE * settings.width * settings.height / (640 * 360))

    def columns(self) -> Sequence[Column]:
        settings = self.settings
        pose = f"x, y, z in metres, then the quaternion as {', '.join(settings.quaternion_order)}. Optional."
        return (
            Column("joint", "float64[6 or 7]", "Joint angles, one for each degree of freedom."),
            Column("image", "string", f"A JPEG of {settings.width}x{settings.height} pixels."),
            Column("instruction", "string", "The task, in English."),
            Column(
                "gripper", "float64[3]", "The width in millimetres, then two values of the gripper's own. Optional."
            ),
            Column("tcp_base", "float64[7]", f"The tool's pose in the base frame: {pose}"),
            Column("tcp", "float64[7]", f"The tool's pose in the camera's frame: {pose}"),
            Column("terminate_episode", "int64", "1 on the last step, otherwise 0."),
        )

    def checks(self) -> Sequence[Check]:
        description = "Each record is whole and finite, with the types, lengths and end flag that RDT's loader needs."
        return (Check("accepted_by_loader", description, _check_loadable),)

    def preview(self, item: Item[SceneCamera], built: Built) -> Picture | None:
        from robo_assets.datasets.rh20t.inspection import draw_episode

        return draw_episode(built)


def _check_loadable(built: Built) -> None:
    from robo_assets.datasets.rh20t.inspection import check_loadable

    check_loadable(built)
