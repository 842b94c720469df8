"""Builds the notes kind in a process of its own: `drive.py RAW OUT SETTINGS_JSON [PRETEND_DEVICE...]`."""

import json
import subprocess
import sys

from robo_assets.engine.running.progress import Progress
from robo_assets.engine.settings import Compute
from robo_assets.engine.workers import devices
from robo_assets.engine.workers.manager import Workers
from robo_assets_tests.engine.notes_kind import NotesDataset
from robo_assets_tests.support import ROOT, build, configure


class Talkative(Progress):
    def note(self, text):
        print(text, flush=True)


def start(site, *pretend_devices):
    arguments = [site.raw, site.out, json.dumps(site.settings), *pretend_devices]
    return subprocess.Popen([sys.executable, "-m", __name__, *arguments], stdout=subprocess.PIPE, text=True, cwd=ROOT)


if __name__ == "__main__":
    raw, out, settings, *names = sys.argv[1:]
    devices.visible_devices = lambda: [devices.Device(name, name) for name in names]
    with Workers(Compute(workers=2)) as workers:
        build(configure(NotesDataset, raw, out, **json.loads(settings)), workers=workers, progress=Talkative())
