"""`extract-latent`: a DROID build under the flags and launchers of Ctrl-World's `extract_latent.py`."""

import os
from typing import Annotated

from typer import Option

from robo_assets.cli import arguments, summary, terminal
from robo_assets.cli.build import carry_out, run_builds
from robo_assets.cli.terminal import Exit
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.planning.options import Options
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.workers import devices
from robo_assets.engine.workers.manager import Workers
from robo_assets.project import Choice, Project, project_of_one
from robo_assets.project.selection import Selection, Share, first_items, select

_DEBUG_EPISODES = 6
_IGNORED = "Accepted, and has no effect."


def extract_latent(
    raw: Annotated[str, Option("--droid_hf_path", metavar="DIR", help="The LeRobot folder.")] = (
        "/cephfs/shared/droid_hf/droid_1.0.1"
    ),
    out: Annotated[str, Option("--droid_output_path", metavar="DIR", help="The folder for the outputs.")] = (
        "dataset_example/droid_subset"
    ),
    vae: Annotated[str, Option("--svd_path", metavar="MODEL", help="Stable Video Diffusion: a folder or hub id.")] = (
        "/cephfs/shared/llm/stable-video-diffusion-img2vid"
    ),
    skip_latent: Annotated[bool, Option("--skip_latent", help="Write videos and annotations only.")] = False,
    num_workers: Annotated[
        int | None, Option("--num_workers", metavar="N", help="CPU workers. By default, one per core.")
    ] = None,
    prefetch_factor: Annotated[int | None, Option("--prefetch_factor", metavar="N", help=_IGNORED)] = None,
    persistent_workers: Annotated[bool, Option("--persistent_workers", help=_IGNORED)] = False,
    debug: Annotated[bool, Option("--debug", help=f"Build the first {_DEBUG_EPISODES} episodes only.")] = False,
    assignments: arguments.Assignments = None,
    replace: arguments.Replace = False,
    adopt: arguments.Adopt = False,
) -> int:
    """Build DROID, with the flags of Ctrl-World's extract_latent.py.

    The shard comes from RANK and WORLD_SIZE, and the GPU from LOCAL_RANK. The last rank to finish writes the splits.
    """
    shard = _shard_of_this_rank()
    if not skip_latent:
        _keep_to_the_gpu_of_this_rank()
    # With latents the script ignores --num_workers, and job files often say 0.
    workers = None if num_workers is None or (num_workers < 1 and not skip_latent) else max(1, num_workers)
    settings = {"raw": raw, "out": out, **({"latents": False} if skip_latent else {"vae": vae})}
    choice = Choice(assignments=[*arguments.with_workers((), workers), *(assignments or ())])
    project = project_of_one("droid", settings, choice)
    (selection,), options = select(project, shard=shard), Options(replace=replace, adopt=adopt)
    if debug:
        selection = first_items(selection, _DEBUG_EPISODES)
        options = selection.narrowed(options)
    reports = run_builds(project, [selection], options, shard)
    return summary.exit_status(reports) if shard is None else _finish_if_last(project, selection.dataset, options)


def _shard_of_this_rank() -> Share | None:
    rank, count = _from_launcher("RANK"), _from_launcher("WORLD_SIZE") or 1
    if count == 1 and not rank:
        return None
    if rank is None or not 0 <= rank < count:
        raise UsageError(f"RANK is {'unset' if rank is None else rank}; wanted 0 to {count - 1}, below WORLD_SIZE")
    return Share(rank, count)


def _keep_to_the_gpu_of_this_rank() -> None:
    local_rank = _from_launcher("LOCAL_RANK")
    if local_rank is None or local_rank < 0:
        return
    visible = devices.visible_devices()
    if visible:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[local_rank % len(visible)].selector


def _from_launcher(variable: str) -> int | None:
    text = os.environ.get(variable)
    try:
        return int(text) if text else None
    except ValueError:
        raise UsageError(f"{variable} is {text!r}; wanted a whole number") from None


def _finish_if_last(project: Project, dataset: AnyDataset, options: Options) -> int:
    """Every rank publishes before it looks, so at least the last one finds nothing left to do."""
    with Workers(project.compute) as workers, Build(dataset, workers) as build:
        report = build.plan(options, None, None, Progress())
        if report.partitions_with_work():
            terminal.say("Other ranks have work left. The last to finish writes the splits.")
            # Even with rejects: a launcher stops every rank as soon as one ends with another status.
            return Exit.DONE
        carry_out(build, report, Selection(dataset, steps=[SPLITS_STEP]), options, None)
    terminal.say("Every rank has finished:")
    summary.print_summary(dataset, report, always=("current", "filtered", "rejected"))
    return summary.exit_status([report])
