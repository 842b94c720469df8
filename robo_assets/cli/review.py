"""`review`."""

import os
import socket
from contextlib import suppress
from typing import Annotated

from typer import Option

from robo_assets.cli import arguments, terminal
from robo_assets.cli.terminal import Exit
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError, first_few

_HOST = "127.0.0.1"


def review(
    where: arguments.Where,
    names: arguments.Names = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 is any.")] = 3100,
) -> int:
    """Watch and mark episodes on a page at 127.0.0.1, until Ctrl-C."""
    import uvicorn

    from robo_assets.pages.review.app import review_app, reviewable

    def datasets() -> dict[str, AnyDataset]:
        return dict(where.project(names).datasets)

    chosen = datasets()
    if not reviewable(chosen):
        raise UsageError(f"{first_few(list(chosen))}: nothing to review; wanted `episodes`, or `droid` with `measures`")
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise UsageError(f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); try --port") from None
    terminal.say(f"The review page is at http://{_HOST}:{listener.getsockname()[1]}/. Ctrl-C stops it.")
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(review_app(datasets), log_level="warning")).run([listener])
    return Exit.DONE
