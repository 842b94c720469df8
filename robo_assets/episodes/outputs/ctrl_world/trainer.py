"""What Ctrl-World's own dataset class takes for granted."""

from contextlib import suppress

from robo_assets.engine.errors import RunFailed
from robo_assets.episodes.outputs.ctrl_world.annotation import GRIPPER, JOINTS, POSE
from robo_assets.episodes.outputs.ctrl_world.latents import CtrlWorldLatents
from robo_assets.media.images.fitting import Size

_CAMERAS = 3
_FRAME_STEP = 3
_LATENT_SHAPE = (4, 24, 40)


def trainer_warnings(
    is_droid: bool, cameras: int, size: Size, frame_step: int, step: CtrlWorldLatents | None
) -> list[str]:
    """`UsageError` for a VAE that no reader of this layout could use."""
    misfits = []
    if not is_droid:
        misfits.append(f"reads DROID's columns ({POSE}, {GRIPPER}, {JOINTS}), not `state_columns`")
    if cameras != _CAMERAS:
        misfits.append(f"reads {_CAMERAS} cameras, not {cameras}")
    if frame_step != _FRAME_STEP:
        misfits.append(f"counts {_FRAME_STEP} rows to a frame, not {frame_step}")
    with suppress(RunFailed):  # A missing model is reported by its step.
        if step:
            step.require_fit(size)
            shape = step.model.latent_shape(size)
            if shape != _LATENT_SHAPE:
                misfits.append(f"wants latents of {list(_LATENT_SHAPE)}, not {list(shape)}")
    if not misfits:
        return []
    return [
        f"Ctrl-World's own dataset class will fail on this output or misalign it: it {'; it '.join(misfits)}. "
        "Train with robo_assets.readers.droid.DroidWindows in its place"
    ]
