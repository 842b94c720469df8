"""Uploads an export as it stands, since its owner may have edited the card: to the hub, or as a snapshot is."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from robo_assets.engine.errors import RunFailed, UsageError, environment_errors, first_few
from robo_assets.engine.maintenance.snapshots.push import Pushed, Upload
from robo_assets.engine.state.publisher import measure
from robo_assets.episodes.outputs.ctrl_world.layout import SAMPLES
from robo_assets.episodes.outputs.lerobot.features import INFO
from robo_assets.export.card import PROVENANCE
from robo_assets.export.sources import CARD, front_matter, read_card
from robo_assets.formats import tfds

_REPOSITORY = re.compile(r"hf://datasets/([^/@]+/[^/@]+)")


def provenance(folder: Path) -> dict[str, str] | None:
    """Its snapshot and split. None for a folder that is no export."""
    with suppress(OSError):
        found = front_matter(read_card(folder / CARD)).get(PROVENANCE)
        if isinstance(found, dict) and "snapshot" in found:
            return found
    return None


@environment_errors()
def as_upload(folder: Path) -> Upload:
    files = [measure(path, folder / path) for path in _files_in(folder)]
    markers = [file.path for file in files if file.path.endswith((INFO, tfds.INFO, SAMPLES))]
    listing = msgspec.json.Encoder().encode_lines(files)
    return Upload(folder, str((provenance(folder) or {})["snapshot"]), listing, b"", markers)


@environment_errors()
def send_to_hub(folder: Path, url: str, may_replace: bool) -> Pushed:
    """A new repository is private."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError

    found = _REPOSITORY.fullmatch(url)
    if not found:
        raise UsageError(f"an export fills a whole repository; wanted hf://datasets/OWNER/NAME, and not {url}")
    api, name, own, files = HfApi(), found[1], provenance(folder) or {}, _files_in(folder)
    try:
        api.create_repo(name, repo_type="dataset", private=True, exist_ok=True)
        there = api.dataset_info(name)
        theirs = [file.rfilename for file in there.siblings or () if not file.rfilename.startswith(".")]
        _require_replaceable(
            url, theirs, there.card_data.get(PROVENANCE) if there.card_data else None, own, may_replace
        )
        # Files at the top, such as a LICENSE that was added there, are left alone.
        stale = [path for path in {*theirs} - {*files} if "/" in path]
        api.upload_folder(
            repo_id=name,
            repo_type="dataset",
            folder_path=folder,
            ignore_patterns=[".*", "*/.*"],
            delete_patterns=sorted({f"{path.partition('/')[0]}/*" for path in stale}),
            commit_message=f"Upload the {own.get('split')} split of snapshot {own['snapshot']}",
        )
        if INFO in files:  # LeRobot reads a dataset at the tag of its format's version.
            tag = json.loads((folder / INFO).read_bytes())["codebase_version"]
            with suppress(RevisionNotFoundError):
                api.delete_tag(name, tag=tag, repo_type="dataset")
            api.create_tag(name, tag=tag, repo_type="dataset")
    except HfHubHTTPError as error:
        cause = error.server_message or f"status {error.response.status_code}"
        raise RunFailed(f"the hub refused {url}: {cause}.\n`hf auth login` takes a token that may write") from None
    except (UsageError, OSError):
        raise
    except Exception as error:  # Its HTTP library, and so the errors of that, differ between releases.
        raise RunFailed(f"{url}: {error}") from None
    size = sum((folder / path).stat().st_size for path in files)
    return Pushed(url, str(own["snapshot"]), len(files), size, 0, len(stale))


def _require_replaceable(url: str, files: list[str], theirs: object, own: object, may_replace: bool) -> None:
    if not theirs and set(files) - {CARD}:
        raise UsageError(
            f"{url} holds files that no push put there: {first_few(sorted(files), 3)}. Choose another name"
        )
    if files and theirs != own and not may_replace:
        what = "another export" if theirs else f"a {CARD}"
        raise UsageError(f"{url} holds {what}, which this would replace. Choose another name, or add --replace")


def _files_in(folder: Path) -> list[str]:
    """Without hidden ones, such as git's."""
    paths = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [os.path.relpath(f"{parent}/{name}", folder) for name in names if not name.startswith(".")]
    return sorted(paths)
