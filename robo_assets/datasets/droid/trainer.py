"""What Ctrl-World's own dataset class takes for granted."""

from contextlib import suppress

from robo_assets.datasets.droid.settings import DROID_STATE, DroidSettings
from robo_assets.engine.errors import RunFailed
from robo_assets.media.encoders.vae_source import latent_shape

_CAMERAS = 3
_FRAME_STEP = 3
_LATENT_SHAPE = (4, 24, 40)


def trainer_warnings(settings: DroidSettings) -> list[str]:
    misfits = []
    if not settings.is_droid:
        columns = ", ".join([*DROID_STATE, "observation.state.joint_position"])
        misfits.append(f"reads DROID's columns ({columns}), not `state_columns`")
    if len(settings.cameras) != _CAMERAS:
        misfits.append(f"reads {_CAMERAS} cameras, not {len(settings.cameras)}")
    if settings.frame_step != _FRAME_STEP:
        misfits.append(f"counts {_FRAME_STEP} rows to a frame, not {settings.frame_step}")
    with suppress(RunFailed):  # A missing model is reported by its step.
        if settings.latents and (shape := latent_shape(settings.vae, settings.size)) != _LATENT_SHAPE:
            misfits.append(f"wants latents of {list(_LATENT_SHAPE)}, not {list(shape)}")
    if not misfits:
        return []
    return [
        f"Ctrl-World's own dataset class will fail on this output or misalign it: it {'; it '.join(misfits)}. "
        "Train with robo_assets.readers.droid.DroidWindows in its place"
    ]
