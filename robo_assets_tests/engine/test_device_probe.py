import sys

import pytest

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.workers import devices


@pytest.fixture
def probe(tmp_path, monkeypatch):
    """Puts a shell command in the place of the child that asks the driver."""
    monkeypatch.setattr(devices, "_driver", object)
    monkeypatch.setattr(sys, "executable", str(program := tmp_path / "probe"))

    def run(command):
        program.write_text(f"#!/bin/sh\n{command}\n")
        program.chmod(0o755)
        devices._ask_driver.cache_clear()
        return devices.visible_devices()

    yield run
    devices._ask_driver.cache_clear()


def test_devices_keep_the_selectors_that_the_user_gave(probe, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, 6")
    assert probe("echo aa bb") == [devices.Device("4", "aa"), devices.Device("6", "bb")]


def test_a_failing_driver_is_a_message(probe, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(RunFailed, match="the GPUs cannot be listed: device 1 fell off the bus"):
        probe("echo device 1 fell off the bus >&2; exit 1")


class Driver:
    def __init__(self, status):
        self.cuInit = lambda _: status

    def cuGetErrorString(self, _, text):
        text._obj.value = b"system has unsupported display driver / cuda driver combination"


def test_only_error_100_means_that_there_is_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr(devices, "_driver", lambda: Driver(100))
    devices._print_uuids()
    assert not capsys.readouterr().out
    monkeypatch.setattr(devices, "_driver", lambda: Driver(803))
    with pytest.raises(SystemExit, match=r"error 803 \(system has unsupported"):
        devices._print_uuids()
