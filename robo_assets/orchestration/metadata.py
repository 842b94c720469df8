"""The engine's reports as Dagster metadata. Users' text is never read as Markdown."""

import textwrap
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.files import printable
from robo_assets.engine.planning.listing import Listing
from robo_assets.engine.planning.reports import SplitsReport, StepReport
from robo_assets.engine.remote.mirror import pinned_url, url_of, with_urls
from robo_assets.engine.step import Column, Picture
from robo_assets.pages import card

Metadata = dict[str, Any]

_CAPTION_COLUMNS = 72
_MOST_ROWS = 100
_MOST_PICTURE_BYTES = 200_000
_RARER_OUTCOMES = {
    "adopted": "adopted",
    "linked": "linked",
    "restored": "restored",
    "retired": "set aside",
    "held": "raw files gone, output kept",
}


def path(place: Path) -> dg.PathMetadataValue:
    return dg.MetadataValue.path(printable(url_of(place) or str(place)))


def column_schema(columns: Sequence[Column]) -> Metadata:
    schema = [dg.TableColumn(column.name, column.type, column.description) for column in columns]
    return {"dagster/column_schema": dg.TableSchema(schema)} if schema else {}


def listing_metadata(listing: Listing | None, item_noun: str) -> Metadata:
    if listing is None:
        return {item_noun: 0, "note": "Not in the raw folder. Its outputs stay until `build --retire-missing`."}
    if listing.unreadable is not None:
        return {item_noun: 0, "unreadable": printable(with_urls(listing.unreadable))}
    metadata: Metadata = {item_noun: listing.items, "files": listing.files, "bytes": listing.bytes}
    if listing.absent:
        metadata["not downloaded"] = listing.absent
    if listing.last_modified:
        metadata["last modified"] = dg.MetadataValue.timestamp(listing.last_modified)
    return metadata


def step_metadata(report: StepReport, item_noun: str) -> Metadata:
    metadata: Metadata = {name: getattr(report, name) for name in ("built", "current", "filtered", "rejected")}
    metadata |= {label: getattr(report, name) for name, label in _RARER_OUTCOMES.items() if getattr(report, name)}
    # A step's own number must not hide an outcome of the same name.
    metadata |= {f"{name} rows" if name in metadata else name: count for name, count in report.counts.items()}
    metadata["bytes"] = report.bytes
    if report.built and report.seconds:
        metadata[f"{item_noun} per second"] = round(report.built / report.seconds, 3)
    if report.rejects:
        metadata |= table("rejects", ["item", "reason"], [(each.item, each.reason) for each in report.rejects])
    if report.why_filtered:
        metadata |= table("why filtered", ["reason", item_noun], report.why_filtered.most_common())
    return metadata


def splits_metadata(dataset: AnyDataset, report: SplitsReport, page: Path | None) -> Metadata:
    notices = "; ".join(f"{step.name}: {step.notice}" for step in dataset.steps() if step.notice)
    metadata: Metadata = {"notice": notices} if notices else {}
    if page is not None:
        metadata |= picture_metadata(card.split_sizes_picture(report.sizes)) | {"dataset card": path(page)}
    metadata |= {"manifest": path(dataset.layout.manifest), "dagster/row_count": sum(report.sizes.values())}
    url = pinned_url(dataset.settings.raw)
    if url:
        metadata["raw"] = printable(url)
    metadata |= {f"{split} samples": size for split, size in report.sizes.items()}
    metadata |= column_schema(dataset.splitter().columns())
    notes = [*report.warnings(), *report.notes]
    if notes:
        metadata |= table("notes", ["note"], [(note,) for note in notes])
    return metadata


def picture_metadata(picture: Picture | None, problem: str | None = None) -> Metadata:
    if picture is None:
        return {"preview": printable(f"It could not be drawn: {problem}")} if problem else {}
    markdown = f"![preview](data:{picture.media_type};base64,{b64encode(picture.data).decode()})"
    if len(markdown) > _MOST_PICTURE_BYTES:
        return picture_metadata(None, f"it takes {len(markdown):,} bytes, and the limit is {_MOST_PICTURE_BYTES:,}")
    caption = printable(picture.caption)
    # An indented block is code, where nothing is markup.
    lines = textwrap.wrap(caption, _CAPTION_COLUMNS, initial_indent="    ", subsequent_indent="    ", max_lines=6)
    return {"preview": dg.MetadataValue.md("\n".join([markdown, "", *lines])), "preview shows": caption}


def table(label: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> Metadata:
    """A long table is cut, and its label says so."""
    records = [
        dg.TableRecord({name: printable(with_urls(str(cell))) for name, cell in zip(columns, row, strict=True)})
        for row in rows[:_MOST_ROWS]
    ]
    label = label if len(rows) <= _MOST_ROWS else f"{label} (first {_MOST_ROWS})"
    return {label: dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in columns]))}
