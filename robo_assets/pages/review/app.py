"""The review page's web app. A request names an episode that the ledger knows, and never a file."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, RunFailed, UsageError
from robo_assets.engine.files import printable
from robo_assets.episodes.census import Met
from robo_assets.episodes.marks import Edit
from robo_assets.pages.review import playback
from robo_assets.pages.review.listing import Listing, Query, measuring

LOCAL_ONLY = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
_STATIC = Path(__file__).with_name("static")
_MOST_BODY_BYTES = 1 << 16
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_Datasets = Callable[[], Mapping[str, AnyDataset]]


class _Change(msgspec.Struct, tag_field="field"):
    key: str
    """As the page saw it, so that a mark never lands on an episode that has since taken the id."""


class _Verdict(_Change, tag="verdict"):
    value: Literal["exclude", "keep"] | None


class _Instruction(_Change, tag="instruction"):
    value: Annotated[str, msgspec.Meta(max_length=10_000)] | None


def reviewable(datasets: Mapping[str, AnyDataset]) -> dict[str, AnyDataset]:
    return {name: each for name, each in datasets.items() if any(measuring(each))}


def review_app(datasets: _Datasets) -> Starlette:
    """`datasets` is asked at each request, so the page follows a change to the settings."""
    review = _Review(datasets)
    routes = [Route(f"/api/{each.__name__}", each) for each in (review.episodes, review.episode, review.video)]
    routes.append(Route("/api/mark", review.mark, methods=["POST"]))
    for file in _STATIC.iterdir():
        routes.append(Route("/" if file.suffix == ".html" else f"/{file.name}", partial(_static, file)))
    return Starlette(
        routes=routes,
        middleware=[LOCAL_ONLY, Middleware(BaseHTTPMiddleware, dispatch=_own_page_only)],
        exception_handlers=dict.fromkeys((BadInput, UsageError, RunFailed, OSError, msgspec.DecodeError), _complain),
    )


class _Review:
    def __init__(self, datasets: _Datasets) -> None:
        self._datasets, self._listings = datasets, dict[str, Listing]()
        self._marking = threading.Lock()  # Datasets may share a file of marks.

    def episodes(self, request: Request) -> Response:
        query = msgspec.convert(dict(request.query_params), Query, strict=False)
        with (listing := self._listing(request)).lock:
            listing.refresh()
            about = {"dataset": listing.dataset.name, "marks": printable(str(listing.filters.settings.marks_file))}
            return _json(listing.page(query) | about | {"datasets": list(reviewable(self._datasets()))})

    def episode(self, request: Request) -> Response:
        listing, episode = self._episode(request)
        return _json(playback.details(listing.dataset, episode, listing.filters, request.query_params.get("sort")))

    def video(self, request: Request) -> Response:
        (listing, episode), asked = self._episode(request), request.query_params
        data = playback.video(listing.dataset, episode, asked.get("camera", ""), "encoded" not in asked)
        return Response(data, media_type="video/mp4")

    async def mark(self, request: Request) -> Response:
        if request.headers.get("content-type") != "application/json":
            raise HTTPException(415, "wanted application/json")
        if int(request.headers.get("content-length", _MOST_BODY_BYTES + 1)) > _MOST_BODY_BYTES:
            raise HTTPException(413, f"wanted at most {_MOST_BODY_BYTES:,} bytes")
        change = msgspec.json.decode(await request.body(), type=_Verdict | _Instruction)
        return await run_in_threadpool(self._mark, request, change)

    def _mark(self, request: Request, change: _Verdict | _Instruction) -> Response:
        listing, episode = self._episode(request)
        if not episode.key or change.key != episode.key:
            raise HTTPException(409, f"episode {episode.id} has changed since the page listed it; reload the page")
        field: Any = change.__struct_config__.tag
        with self._marking:
            listing.filters.settings.marks_home.write([Edit(episode.key, field, change.value, episode.id)])
        with listing.lock:
            listing.refresh()
            return _json(listing.alike(episode))

    def _listing(self, request: Request) -> Listing:
        datasets = reviewable(self._datasets())
        if (name := request.query_params.get("dataset", next(iter(datasets), ""))) not in datasets:
            raise HTTPException(404, f"there is no dataset {name!r} with measures")
        if name not in self._listings or self._listings[name].dataset.settings != datasets[name].settings:
            self._listings[name] = Listing(datasets[name])
        return self._listings[name]

    def _episode(self, request: Request) -> tuple[Listing, Met]:
        with (listing := self._listing(request)).lock:
            listing.refresh()
            if (name := request.query_params.get("id", "")) not in listing.episodes:
                raise HTTPException(404, f"there is no episode {name!r}")
            return listing, listing.episodes[name]


async def _own_page_only(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
    """A link from elsewhere, such as from the UI, may open the page, which holds no data itself."""
    headers, own = request.headers, f"http://{request.headers['host']}"
    is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin") and headers.get("origin", own) == own
    is_link = request.method == "GET" and request.url.path.endswith("/") and headers.get("sec-fetch-dest") == "document"
    response = await respond(request) if is_own or is_link else PlainTextResponse("not from another site", 403)
    response.headers.update(_HEADERS)
    return response


def _static(file: Path, _: Request) -> Response:
    return FileResponse(file)


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def _complain(_: Request, error: Exception) -> Response:
    return PlainTextResponse(printable(str(error)), 422)
