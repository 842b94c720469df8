"""What a camera's listing already shows: whether it is wanted, and whether it can be built at all."""

from robo_assets.datasets.rh20t.settings import Rh20tSettings
from robo_assets.engine.errors import BadInput, Filtered
from robo_assets.episodes.sources.rh20t.metadata import is_undescribed
from robo_assets.episodes.sources.rh20t.tree import DEGREES_OF_FREEDOM, FIRST_NON_COMMERCIAL_SCENE, SceneCamera


def screen(camera: SceneCamera, settings: Rh20tSettings) -> None:
    """Raises `Filtered` or `BadInput`. Filters come first: a fault in something unwanted is no reject."""
    reason = unwanted(camera, settings)
    if reason:
        raise Filtered(reason)
    scene = camera.scene
    if isinstance(camera.rating, str):
        raise BadInput(camera.rating)
    if camera.instruction is None:
        raise BadInput(f"unknown task: {settings.instructions_file} does not describe {scene.task}")
    if DEGREES_OF_FREEDOM.get(scene.named_configuration) != DEGREES_OF_FREEDOM[scene.configuration]:
        raise BadInput(
            f"{scene.folder} is named for configuration {scene.named_configuration}, whose arm is not that of the "
            f"folder it lies in; move it to RH20T_cfg{scene.named_configuration}"
        )
    if camera.serial is None:
        raise BadInput(f"{scene.folder} has no cam_* folder; unpack the archive of its videos too")


def unwanted(camera: SceneCamera, settings: Rh20tSettings) -> str | None:
    scene = camera.scene
    if scene.human:
        return "human demonstration"
    if settings.configurations and scene.configuration not in settings.configurations:
        return "configuration not chosen"
    if settings.cameras and camera.serial is not None and camera.serial not in settings.cameras:
        return "camera not chosen"
    if not settings.include_non_commercial and scene.number >= FIRST_NON_COMMERCIAL_SCENE:
        return "non-commercial scene"
    if not settings.include_undescribed and camera.instruction is not None and is_undescribed(camera.instruction):
        return "task without a description"
    if settings.min_rating is not None and isinstance(camera.rating, int) and camera.rating < settings.min_rating:
        return "not rated" if camera.rating < 0 else f"rated below {settings.min_rating}"
    return None
