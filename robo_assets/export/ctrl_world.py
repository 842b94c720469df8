"""A Ctrl-World split. Its annotations hold numbers and the instruction, so its files go out as they are."""

import json

from robo_assets.episodes.outputs.ctrl_world.layout import SAMPLES
from robo_assets.episodes.outputs.ctrl_world.stats import STAT_FILE
from robo_assets.export.job import Contents, ExportJob
from robo_assets.export.privacy import INSTRUCTIONS


def export_ctrl_world(job: ExportJob) -> Contents:
    paths = [job.split + SAMPLES, *([STAT_FILE] if job.split == "train" and STAT_FILE in job.files else [])]
    for episode in job.episodes:
        annotation = json.loads(job.source(episode["annotation"]).read_bytes())
        job.screen.see(INSTRUCTIONS, annotation["texts"])
        paths.append(episode["annotation"])
        paths += [video["video_path"] for video in annotation["videos"]]
        paths += [latent["latent_video_path"] for latent in annotation["latent_videos"]]
    job.screen.require_publishable()
    job.copy(paths)
    return Contents(format="Ctrl-World", tags=["Ctrl-World"])
