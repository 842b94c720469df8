"""A real web server and daemon on a free loopback port, for the tests and for scripts/screenshots.py."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psutil

CHECKOUT = Path(__file__).resolve().parents[2]
PATIENCE_SECONDS = 720


class Server:
    """Runs `python -m ARGUMENTS --port N` in `folder`."""

    def __init__(self, folder, *arguments, **environment):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{port}", folder / f"server-{port}.log"
        inherited = {
            name: value for name, value in os.environ.items() if name not in ("DAGSTER_HOME", "ROBO_ASSETS_CONFIG")
        }
        with open(self.log, "w") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", *arguments, "--port", str(port)],
                cwd=folder,
                env=inherited | {"PYTHONPATH": str(CHECKOUT), **environment},
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def ask(self, query, **variables):
        """The data of a GraphQL query, or None while nothing listens."""
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with suppress(OSError), build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS) as response:
            return json.load(response)["data"]

    def wait_for(self, what, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := condition()):
            is_hopeful = self.process.poll() is None and time.monotonic() < deadline
            assert is_hopeful, f"gave up waiting for {what}:\n{self.log.read_text()[-5000:]}"
            time.sleep(1)
        return found

    def wait_until_up(self):
        self.wait_for("the web server", lambda: self.ask("{ version }"))

    def crash(self):
        """Kills it and all that it started, with no chance to tidy up, as a power cut would."""
        if self.process.poll() is not None:
            return
        family = [self.process, *self.process.children(recursive=True)]
        for action in (psutil.Process.suspend, psutil.Process.kill):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    action(process)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.crash()
