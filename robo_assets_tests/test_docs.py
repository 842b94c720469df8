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

import pytest
from typer.main import get_command

from robo_assets.cli.main import app
from robo_assets.engine.state.locks import Lock
from robo_assets.project import KINDS
from robo_assets_tests.support import published

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^( *)```(bash|python)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
# A python block that starts with "# name.py" is a file for later blocks to use.
FILE_NAME = re.compile(r"# (\w+\.py)\n")
# What installs the package, and what serves until it is stopped.
NOT_RUN = re.compile(
    r"^(\S*/)?(make|pip|git clone|python3?\S* -m (venv|pip)|source|\.|cd robo.assets"
    r"|robo-assets (ui|review)|dagster dev)( .*)?$",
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


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Built once, for all the modules and processes of a run."""
    base = tmp_path_factory.getbasetemp()
    parent = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "manual"
    said = parent / "said.txt"
    with Lock(parent / "lock"):
        if not said.exists():
            said.write_text(shell("robo-assets demo 'my demo'", parent), encoding="utf-8")
    return parent / "my demo", said.read_text(encoding="utf-8")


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
    settings.write_bytes(edited := settings.read_bytes() + b"workers = 1\n")
    shutil.rmtree(copy / "raw/tactile")
    shell("robo-assets demo", copy)
    assert settings.read_bytes() == edited
    assert all(published(copy / side) == published(demo[0] / side) for side in ("raw", "out/tactile/packed"))


@pytest.mark.system
@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, copy):
    shell(script_of(page), copy)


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
