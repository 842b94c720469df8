"""Two real users in one project."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from robo_assets.orchestration.instance import open_instance
from robo_assets_tests.support import ROOT
from robo_assets_tests.system.commands import notes_project

GROUP, FIRST, SECOND = 54320, 54321, 54322


def is_public(path):
    return all(folder.stat().st_mode & 0o001 for folder in path.parents)


def public_python(folder):
    """A Python that everybody can run, and its environment. Root's own is copied if it lies where nobody else can."""
    paths = os.pathsep.join([str(ROOT), *(path for path in sys.path if path.endswith("site-packages"))])
    python, environment = Path(sys.executable).resolve(), {"HOME": folder, "PYTHONPATH": paths}
    folder.mkdir()
    if is_public(python):
        return python, environment
    library = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(library, folder / "lib" / library.name, ignore=shutil.ignore_patterns("site-packages", "test"))
    for file in library.parent.glob("libpython*.so*"):
        shutil.copy(file, folder / "lib")
    return shutil.copy(python, folder), environment | {"PYTHONHOME": folder, "LD_LIBRARY_PATH": folder / "lib"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
@pytest.mark.skipif(not is_public(ROOT), reason="this checkout is private")
def test_a_second_user_builds_even_where_the_database_is_not_theirs_to_write():
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        os.chown(project, FIRST, GROUP)
        project.chmod(0o2775)
        python, environment = public_python(project / "python")
        notes_project(project, 2, "[compute]\nworkers = 1")

        def build_as(user, text):
            (project / "raw/a/a0.txt").write_text(text)
            command = [python, "-m", "robo_assets", "build"]
            identity = {"user": user, "group": GROUP, "extra_groups": [], "umask": 0o002}
            done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True, **identity)
            assert done.returncode == 0, done.stderr
            built = project / "out/repeated/a0.txt"
            assert (built.read_text(), built.stat().st_uid) == (text, user)
            return done.stdout

        build_as(FIRST, "one")
        build_as(SECOND, "two!")
        assert all(file.stat().st_mode & 0o020 for file in project.glob(".dagster/**/*.db"))
        with open_instance(project / ".dagster") as instance:
            assert [each.is_success for each in instance.get_runs()] == [True, True]

        (project / ".dagster/history/runs.db").chmod(0o644)
        output = build_as(SECOND, "three")
        assert "chmod -R g+w" in output and "delete" not in output
