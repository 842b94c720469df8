"""Serves the overview, the cards and the review page beside Dagster, which serves no file of ours."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.orchestration.overview import overview_page, standing_of
from robo_assets.pages.card import CARD_FILE
from robo_assets.pages.review.app import LOCAL_ONLY, review_app
from robo_assets.project import load_project


@contextmanager
def serving_cards(
    listener: socket.socket, settings_file: Callable[[], Path | None], instance: dg.DagsterInstance, dagster_url: str
) -> Iterator[None]:
    started = time.time()

    def overview(_: Request) -> Response:
        try:
            file = settings_file()
            datasets = load_project(file).datasets.values() if file else ()
            page = overview_page([standing_of(instance, dataset, started) for dataset in datasets], dagster_url)
        except (UsageError, RunFailed) as error:
            page = overview_page([], dagster_url, str(error))
        return HTMLResponse(page, headers={"Cache-Control": "no-store"})

    def card(request: Request) -> Response:
        with suppress(UsageError, KeyError):
            # Read each time, so that it follows a reload of the definitions.
            file = load_project(settings_file() or "").datasets[request.path_params["name"]].layout.out / CARD_FILE
            if file.is_file():
                return FileResponse(file, headers={"Cache-Control": "no-cache"})
        return PlainTextResponse("There is no such card yet. Materializing the dataset's splits writes it.", 404)

    review = Mount("/review", review_app(lambda: load_project(settings_file() or "").datasets))
    app = Starlette(
        routes=[Route("/", overview), Route(f"/{{name}}/{CARD_FILE}", card), review], middleware=[LOCAL_ONLY]
    )
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    try:
        yield
    finally:
        server.should_exit = True
