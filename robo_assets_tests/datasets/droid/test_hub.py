"""A model named by hub id, through the real client and a small hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from robo_assets_tests.datasets.droid.trees import write_v2
from robo_assets_tests.datasets.droid.vaes import write_vae

pytestmark = pytest.mark.weights

MODEL, COMMIT = "lab/vae", "1" * 40
WEIGHTS = "diffusion_pytorch_model.safetensors"


class Hub(BaseHTTPRequestHandler):
    """Like many mirrors, it answers 403, not 404, for what it does not have."""

    def do_GET(self):
        files, path = self.server.files, self.path.partition("?")[0]
        info = {"id": MODEL, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        tree = [{"type": "file", "path": name, "size": len(data), "oid": sha1(data)} for name, data in files.items()]
        listings = {"": info, "/revision/main": info, f"/tree/{COMMIT}": tree}
        pages = {f"/api/models/{MODEL}{end}": json.dumps(content).encode() for end, content in listings.items()}
        pages |= {f"/{MODEL}/resolve/{COMMIT}/{name}": data for name, data in files.items()}
        body = pages.get(path, b"")
        self.send_response(200 if body else 403)
        for name, value in {"X-Repo-Commit": COMMIT, "ETag": f'"{sha1(body)}"', "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.fetched.add(path.partition(f"/resolve/{COMMIT}/")[2])
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def sha1(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        files = (write_vae(tmp_path / "model", seed=1) / "vae").iterdir()
        server.files = {file.name: file.read_bytes() for file in files} | {"diffusion_pytorch_model.bin": b"unused"}
        server.fetched = set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_only_a_build_downloads_weights_and_trace_names_the_model(hub, tmp_path, out):
    raw = write_v2(tmp_path / "raw", {0: 4})

    def command(name, *arguments, vae=MODEL, home="mine"):
        if name != "trace":
            arguments = ("--kind=droid", f"--raw={raw}", f"--out={out}", f"--set=vae={vae}", "--set=size=[32,48]")
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_HOME": str(tmp_path / home), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        program = (sys.executable, "-m", "robo_assets", name, *arguments)
        result = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    forecast = command("plan")
    assert f"{MODEL} is not downloaded" in forecast and "would stop" not in forecast
    command("status")
    assert hub.fetched - {""} == {"config.json"}
    command("build")
    assert hub.fetched - {""} == {"config.json", WEIGHTS}
    assert f"model    {MODEL}" in command("trace", out / "latent_videos/train/0/0.pt")

    # The latents are current for the same weights in a folder, and for a colleague who has not downloaded them.
    assert "changed" not in command("plan", vae=tmp_path / "model") + command("plan", home="theirs")
    assert "vae changed" in command("plan", vae=write_vae(tmp_path / "other", seed=2))
    assert "cannot load the VAE models/svd: there is no such folder" in command("plan", vae="models/svd")
