"""The review page's web app. A request names an episode that the ledger knows, and never a file."""

import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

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
from robo_assets.engine.remote.mirror import with_urls
from robo_assets.episodes.inventory import EpisodeStatus
from robo_assets.pages.review.listing import Query, ReviewListing, measuring
from robo_assets.pages.review.marking import Change, edits_for

LOCAL_ONLY = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
_STATIC = Path(__file__).with_name("static")
_MOST_BODY_BYTES = 64 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_Datasets = Callable[[], Mapping[str, AnyDataset]]


def reviewable(datasets: Mapping[str, AnyDataset]) -> dict[str, AnyDataset]:
    return {name: each for name, each in datasets.items() if any(measuring(each))}


def review_app(datasets: _Datasets) -> Starlette:
    """`datasets` is asked at each request, so the page follows a change to the settings."""
    review = _Review(datasets)
    asked = (review.episodes, review.episode, review.video, review.thumbnail)
    routes = [Route(f"/api/{each.__name__}", each) for each in asked]
    routes.append(Route("/api/rows", partial(_posted, review.rows, list[str]), methods=["POST"]))
    routes.append(Route("/api/marks", partial(_posted, review.marks, list[Change]), methods=["POST"]))
    for file in _STATIC.iterdir():
        routes.append(Route("/" if file.suffix == ".html" else f"/{file.name}", partial(_static, file)))
    return Starlette(
        routes=routes,
        middleware=[LOCAL_ONLY, Middleware(BaseHTTPMiddleware, dispatch=_own_page_only)],
        exception_handlers=dict.fromkeys((BadInput, UsageError, RunFailed, OSError, msgspec.DecodeError), _complain),
    )


class _Review:
    def __init__(self, datasets: _Datasets) -> None:
        self._datasets, self._listings = datasets, dict[str, ReviewListing]()
        self._marking = threading.Lock()  # Datasets may share a file of marks.

    def episodes(self, request: Request) -> Response:
        """All that a query finds, in order. The page holds on to that order, so no mark shifts its list."""
        query = msgspec.convert(dict(request.query_params), Query, strict=False)
        with self._listing(request) as listing:
            return _json(listing.about() | {"order": listing.find(query), "datasets": [*reviewable(self._datasets())]})

    def rows(self, request: Request, ids: Sequence[str]) -> Response:
        with self._listing(request) as listing:
            rows = [listing.row(listing.episodes[name]) for name in ids if name in listing.episodes]
            return _json({"rows": rows, "views": listing.sizes()})

    def episode(self, request: Request) -> Response:
        listing, episode = self._episode(request)
        return _json(listing.playback.details(episode, listing.filters, request.query_params.get("sort")))

    def video(self, request: Request) -> Response:
        (listing, episode), asked = self._episode(request), request.query_params
        data = listing.playback.video(episode, asked.get("camera", ""), "encoded" not in asked)
        return Response(data, media_type="video/mp4")

    def thumbnail(self, request: Request) -> Response:
        listing, episode = self._episode(request)
        data = listing.playback.thumbnail(episode.id, request.query_params.get("camera", ""))
        return Response(data, media_type="image/jpeg")

    def marks(self, request: Request, changes: Sequence[Change]) -> Response:
        """Saves all or none. It answers with the changes that undo them, and those that would reach their copies."""
        with self._marking, self._listing(request) as listing:
            undo = []
            for change in changes:
                episode = listing.episodes.get(change.id)
                if not (episode and episode.key and change.key == episode.key):
                    raise HTTPException(409, f"episode {change.id} has changed since it was listed; reload the page")
                undo.append(msgspec.structs.replace(change, value=listing.marked(episode, change.field)))
            marked = list(map(listing.as_marked, changes))
            listing.filters.settings.marks_home.write(edits_for(marked, listing.alike, listing.filters))
            listing.refresh()
            return _json({"undo": undo, "copies": listing.for_copies(changes)})

    def _listing(self, request: Request) -> ReviewListing:
        datasets = reviewable(self._datasets())
        name = request.query_params.get("dataset", next(iter(datasets), ""))
        if name not in datasets:
            raise HTTPException(404, f"there is no dataset {name!r} with measures")
        if name not in self._listings or self._listings[name].dataset.settings != datasets[name].settings:
            self._listings[name] = ReviewListing(datasets[name])
        return self._listings[name]

    def _episode(self, request: Request) -> tuple[ReviewListing, EpisodeStatus]:
        name = request.query_params.get("id", "")
        with self._listing(request) as listing:
            if name not in listing.episodes:
                raise HTTPException(404, f"there is no episode {name!r}")
            return listing, listing.episodes[name]


async def _posted(answer: Callable[[Request, Any], Response], kind: Any, request: Request) -> Response:
    if request.headers.get("content-type") != "application/json":
        raise HTTPException(415, "wanted application/json")
    if int(request.headers.get("content-length", _MOST_BODY_BYTES + 1)) > _MOST_BODY_BYTES:
        raise HTTPException(413, f"wanted at most {_MOST_BODY_BYTES:,} bytes")
    return await run_in_threadpool(answer, request, msgspec.json.decode(await request.body(), type=kind))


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
    # An `OSError` would print its file as Python writes it.
    message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    return PlainTextResponse(printable(with_urls(message)), 422)
