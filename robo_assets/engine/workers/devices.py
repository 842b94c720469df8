"""The GPUs that this process may use. Run as a program, it asks the driver and prints their UUIDs."""

import ctypes
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.state.locks import NodeLock

_CUDA_ERROR_NO_DEVICE = 100


@dataclass(frozen=True)
class Device:
    selector: str
    """What `CUDA_VISIBLE_DEVICES` must be for a process to see this device alone."""
    uuid: str

    def lock(self) -> NodeLock:
        # By UUID, since jobs with different views of the machine number the same GPU differently.
        return NodeLock(f"gpu-{self.uuid}")


def visible_devices() -> list[Device]:
    return _ask_driver(os.environ.get("CUDA_VISIBLE_DEVICES"))


@cache
def _ask_driver(visible: str | None) -> list[Device]:
    if visible == "" or _driver() is None:
        return []
    # In a child: a process that has started CUDA cannot fork, and keeps its first view of the devices.
    command = [sys.executable, "-m", __name__]
    probe = subprocess.run(command, capture_output=True, text=True, check=False)
    if probe.returncode:
        cause = probe.stderr.strip() or f"exit status {probe.returncode}"
        raise RunFailed(
            f"the GPUs cannot be listed: {cause}; mend the driver (see nvidia-smi), "
            'or set CUDA_VISIBLE_DEVICES="" to run on the CPU'
        )
    uuids = probe.stdout.split()
    selectors = [str(index) for index in range(len(uuids))] if visible is None else visible.split(",")
    return [Device(selector.strip(), uuid) for selector, uuid in zip(selectors, uuids, strict=False)]


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _print_uuids() -> None:
    driver, found = _driver(), ctypes.c_int()
    status = _CUDA_ERROR_NO_DEVICE if driver is None else driver.cuInit(0)
    if driver is None or status == _CUDA_ERROR_NO_DEVICE:
        return
    status = status or driver.cuDeviceGetCount(ctypes.byref(found))
    if status:
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(text))
        sys.exit(f"the CUDA driver fails with error {status} ({(text.value or b'unknown').decode()})")
    for index in range(found.value):
        device, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
        if driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetUuid_v2(uuid, device):
            sys.exit(f"the CUDA driver cannot identify device {index}")
        print(uuid.raw.hex())


if __name__ == "__main__":
    _print_uuids()
