"""`convert`: episodes with no settings file."""

from typing import Annotated

from typer import Argument, Option

from robo_assets.cli import arguments
from robo_assets.cli.build import build
from robo_assets.cli.inspecting import Raw
from robo_assets.project.loading import name_after

_KIND = "episodes"


def convert(
    raw: Raw,
    out: Annotated[str, Argument(metavar="OUT", help="The folder for the outputs. The dataset is named after it.")],
    to: Annotated[str, Option("--to", metavar="OUTPUT", help=arguments.TO_HELP)],
    assignments: arguments.Assignments = None,
    partitions: arguments.Partitions = None,
    steps: arguments.Steps = None,
    workers: arguments.Workers = None,
    force: arguments.Force = False,
    replace: arguments.Replace = False,
    adopt: arguments.Adopt = False,
    retire_missing: arguments.RetireMissing = False,
    shard: arguments.ShardText = None,
    as_json: arguments.Json = False,
    limit: arguments.Limit = None,
) -> int:
    """Convert episodes for a trainer. Run again, it does only what has changed."""
    flags = (partitions, steps, workers, force, replace, adopt, retire_missing, shard, as_json, limit)
    return build([name_after(out, _KIND)], None, _KIND, raw, out, [f"output={to}", *(assignments or ())], *flags)
