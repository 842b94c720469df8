"""What `videos` and `latents` share: a part per camera, each made from that camera's raw frames."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from robo_assets.datasets.droid.settings import DroidSettings, id_rule_split
from robo_assets.datasets.droid.source import Episode
from robo_assets.engine.step import Part, Step

if TYPE_CHECKING:
    from robo_assets.media.video.reader import Clip


def camera_part(camera: int) -> str:
    return f"camera_{camera}"


class CameraStep(Step[Episode]):
    folder: ClassVar[str]
    suffix: ClassVar[str]

    def __init__(self, settings: DroidSettings) -> None:
        self.settings = settings
        self.cameras = {camera_part(camera): camera for camera in range(len(settings.cameras))}

    @classmethod
    def output_path(cls, episode_id: int, camera: int) -> str:
        # Media stay in the id rule's folder whatever the split, so that changing the split moves none.
        return f"{cls.folder}/{id_rule_split(episode_id)}/{episode_id}/{camera}{cls.suffix}"

    def places(self, partition: str, item: str) -> Sequence[str]:
        return [self.output_path(int(item), camera) for camera in self.cameras.values()]

    def camera_recipes(self, **shared: Any) -> dict[str, Mapping[str, Any]]:
        settings = self.settings
        shared |= {"size": list(settings.size), "frame_step": settings.frame_step}
        return {part: {"camera": settings.cameras[camera], **shared} for part, camera in self.cameras.items()}

    def camera_parts(self, episode: Episode, **values: Any) -> dict[str, Part]:
        values["frames"] = episode.listed.length
        parts = {}
        for part, camera in self.cameras.items():
            own = values
            if seconds := episode.seconds(camera):
                # Summing the same durations in another order must not look like a change.
                own = {**values, "seconds": [round(seconds[0], 4), round(seconds[1], 4)]}
            parts[part] = Part((episode.videos[camera],), own, (self.output_path(episode.listed.id, camera),))
        return parts

    def clip(self, episode: Episode, camera: int) -> "Clip":
        from robo_assets.media.video.reader import Clip

        path, frames, seconds = (
            self.settings.raw / episode.videos[camera],
            episode.listed.length,
            episode.seconds(camera),
        )
        if not self.drops_extra_frames(episode, camera):
            return Clip(path, frames, seconds)
        # A clip takes the length of a frame from its span, so that is cut to about the frames that are wanted.
        seconds = seconds and (seconds[0], min(seconds[1], seconds[0] + 1.01 * frames / episode.fps))
        return Clip(path, frames, seconds, episode.fps)

    def drops_extra_frames(self, episode: Episode, camera: int) -> bool:
        """A v3.0 span shows whether there are any. A v2.x video may always have some."""
        if not self.settings.allow_extra_frames:
            return False
        seconds = episode.seconds(camera)
        return seconds is None or (seconds[1] - seconds[0]) * episode.fps > episode.listed.length + 0.5

    def frames_in(self, episode: Episode) -> int:
        return self.settings.kept_frames(max(0, episode.listed.length))
