"""The project that a release built."""

import tarfile


def enter_project(release, folder, monkeypatch):
    """In another folder than it was built in, and with new dates on every file, as after a plain copy."""
    with tarfile.open(release / "project.tar.xz") as archive:
        archive.extractall(folder, filter=lambda member, _: member.replace(mtime=None, deep=False))
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
