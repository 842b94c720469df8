"""The demo, and the manual's bash and python blocks, each page in its own copy of the demo's folder."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.main import get_command

from robo_assets.cli.main import app
from robo_assets.datasets.episodes.sample_bags import write_sample_bags
from robo_assets.project import KINDS
from robo_assets_tests.support import published

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
WALKTHROUGH = ROOT / "docs/walkthrough.md"
BLOCK = re.compile(r"^( *)```(bash|python)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
# A python block that starts with "# name.py" is a file for later blocks to use.
FILE_NAME = re.compile(r"# (\w+\.py)\n")
# Lines that the walkthrough's commands print. "..." stands for any text.
OUTPUT = re.compile(r"^```output\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# What installs the package, what serves until it is stopped, and what needs LeRobot's environment.
NOT_RUN = re.compile(
    r"^(\S*/)?(make|pip|git clone|python3?\S* -m (venv|pip)|source|\.|cd robo.assets"
    r"|robo-assets (ui|review)|dagster dev|lerobot-train)( .*)?$",
    re.MULTILINE,
)


def shell(script, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment.pop("ROBO_ASSETS_CONFIG", None)
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def blocks_of(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, re.sub(f"(?m)^{indent}", "", code)) for indent, language, code in found]


def script_of(page):
    """Python blocks that follow each other share a process, and so their names."""
    lines = []
    for language, blocks in groupby(blocks_of(page), key=lambda block: block[0]):
        codes = [code for _, code in blocks]
        if language == "bash":
            lines += [NOT_RUN.sub("", code.replace("\\\n", "")) for code in codes]
            continue
        files = {found[1]: code for code in codes if (found := FILE_NAME.match(code))}
        lines += [f"printf %s {shlex.quote(code)} > {name}" for name, code in files.items()]
        if program := "".join(code for code in codes if not FILE_NAME.match(code)):
            lines.append(f"python -c {shlex.quote(program)}")
    return "\n".join(lines).strip()


@pytest.fixture
def copy(demo, tmp_path):
    folder = shutil.copytree(demo[0], tmp_path / "copy")
    (folder / "demo").symlink_to(".")  # So `robo-assets demo` and `cd demo` find it built.
    return folder


@pytest.mark.system
def test_the_demo_builds_every_kind_and_says_how_to_open_the_ui(demo):
    folder, said = demo
    assert "not for training" in said
    assert shlex.split(said.splitlines()[-1]) == ["robo-assets", "ui", "--config", "my demo/robo_assets.toml"]
    reports = json.loads(shell("robo-assets status --json", folder))["datasets"]
    assert list(reports) == list(KINDS)
    for kind, report in reports.items():
        assert all(step["current"] and not step["pending"] for step in report["steps"].values())
        assert all(report["splits"].values())
        card = (folder / "out" / kind / "dataset_card.html").read_text(encoding="utf-8")
        assert "data:image/" in card and str(folder) not in card


@pytest.mark.system
def test_the_demo_can_be_run_again_and_keeps_edits(demo, copy):
    settings = copy / "robo_assets.toml"
    settings.write_bytes(edited := settings.read_bytes() + b"[compute]\nworkers = 1\n")
    shutil.rmtree(copy / "raw/tactile")
    shell("robo-assets demo", copy)
    assert settings.read_bytes() == edited
    assert all(published(copy / side) == published(demo[0] / side) for side in ("raw", "out/tactile/packed"))


@pytest.mark.system
@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page) and page != WALKTHROUGH], ids=lambda page: page.name
)
def test_the_examples_run(page, copy):
    shell(script_of(page), copy)


@pytest.mark.readers
def test_the_walkthrough_prints_what_it_shows_and_ends_in_a_training_run(tmp_path):
    write_sample_bags(tmp_path / "bags")
    printed = " ".join(shell(script_of(WALKTHROUGH), tmp_path).split())
    for line in "".join(OUTPUT.findall(WALKTHROUGH.read_text(encoding="utf-8"))).splitlines():
        for piece in line.split("..."):
            assert " ".join(piece.split()) in printed

    # The export has the two episodes that were not excluded, as the transform left them.
    assert json.loads((tmp_path / "blocks_v1/meta/info.json").read_bytes())["total_episodes"] == 2
    actions = pq.read_table(tmp_path / "blocks_v1/data")["action"].to_pylist()
    assert 0 < np.min(actions) < np.max(actions) < 1

    log = train_with_lerobot(blocks_of(WALKTHROUGH)[-1][1], tmp_path)
    losses = [float(loss) for loss in re.findall(r" loss:(\S+)", log)]
    assert len(losses) == 2 and np.isfinite(losses).all(), log


def train_with_lerobot(command, folder):
    """Runs a `lerobot-train` line with no network, and so from random weights. Returns its log."""
    python = Path(os.environ.get("LEROBOT_NEWEST_PYTHON") or ROOT / ".venv/lerobot_newest/bin/python")
    program, *flags = shlex.split(command.replace("\\\n", ""))
    flags += ["--policy.pretrained_backbone_weights=null", "--num_workers=0", "--save_checkpoint=false", "--log_freq=1"]
    offline = ["env", "HF_HUB_OFFLINE=1", f"HF_HOME={folder / 'hub'}", "unshare", "--net", "--map-root-user"]
    return shell(shlex.join([*offline, str(python.with_name(program)), *flags]) + " 2>&1", folder)


@pytest.mark.parametrize(("page", "base", "lines"), [("adding-a-kind", "(Dataset)", 80), ("episodes", "(Source)", 60)])
def test_the_worked_examples_stay_short(page, base, lines):
    (example,) = [code for _, code in blocks_of(ROOT / f"docs/{page}.md") if base in code]
    assert len(example.splitlines()) < lines


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page}: {file}"
            titles = re.findall("(?m)^#+ (.*)", target.read_text(encoding="utf-8")) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{page}: {file}#{anchor}"


def test_the_manual_needs_none_of_the_engines_words():
    words = re.compile(r"\b(held(?![ -]out)|retire[ds]?|withdraw[ns]?|receipts?|ledgers?|recipes?)\b", re.IGNORECASE)
    for page in PAGES:
        if page.name not in ("architecture.md", "formats.md"):
            prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
            assert not words.findall(prose), page


def test_the_settings_page_is_current():
    generator = runpy.run_path(str(ROOT / "scripts/settings_page.py"))
    page = generator["render"]()
    assert generator["PAGE"].read_text(encoding="utf-8") == page, "run scripts/settings_page.py"
    assert "|  |" not in page, "a setting has no description"


def test_every_command_and_flag_is_in_the_manual():
    page = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    for name, command in get_command(app).commands.items():
        flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
        assert not [word for word in (f"`{name}", *flags) if word not in page]
