"""Serves the cards and the review page beside the UI. Dagster serves no file of ours, nor links to a local one."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from robo_assets.engine.errors import UsageError
from robo_assets.pages.card import CARD_FILE
from robo_assets.pages.review.app import LOCAL_ONLY, review_app
from robo_assets.project import load_project


@contextmanager
def serving_cards(listener: socket.socket, settings_file: Callable[[], Path | None]) -> Iterator[None]:
    def card(request: Request) -> Response:
        with suppress(UsageError, KeyError):
            # Read each time, so that it follows a reload of the definitions.
            file = load_project(settings_file() or "").datasets[request.path_params["name"]].layout.out / CARD_FILE
            if file.is_file():
                return FileResponse(file, headers={"Cache-Control": "no-cache"})
        return PlainTextResponse("There is no such card yet. Materializing the dataset's splits writes it.", 404)

    review = Mount("/review", review_app(lambda: load_project(settings_file() or "").datasets))
    app = Starlette(routes=[Route(f"/{{name}}/{CARD_FILE}", card), review], middleware=[LOCAL_ONLY])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    try:
        yield
    finally:
        server.should_exit = True
