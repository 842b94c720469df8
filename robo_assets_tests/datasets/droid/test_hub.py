"""A model named by hub id, through the real client and a small hub on loopback."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from robo_assets_tests.datasets.droid.trees import write_v2
from robo_assets_tests.datasets.droid.vaes import write_vae
from robo_assets_tests.media.t5s import write_umt5

pytestmark = pytest.mark.weights

MODEL, COMMIT = "lab/vae", "1" * 40
WEIGHTS = "diffusion_pytorch_model.safetensors"


class Hub(BaseHTTPRequestHandler):
    """Like many mirrors, it lists nothing, and answers 403, not 404, for what it does not have."""

    def do_GET(self):
        files, path = self.server.files, self.path.partition("?")[0]
        pages = {f"/{MODEL}/resolve/main/{name}": data for name, data in files.items()}
        body = pages.get(path, b"")
        self.send_response(200 if body else 403)
        for name, value in {"X-Repo-Commit": COMMIT, "ETag": f'"{sha1(body)}"', "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.server.fetched.add(path.partition("/resolve/main/")[2])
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

    def command(name, *arguments, vae=MODEL, home="mine", status=0):
        if name != "trace":
            arguments = ("--kind=droid", f"--raw={raw}", f"--out={out}", f"--set=vae={vae}", "--set=size=[32,48]")
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_HOME": str(tmp_path / home), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        program = (sys.executable, "-m", "robo_assets", name, *arguments)
        result = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    forecast = command("plan")
    assert f"{MODEL} is not downloaded" in forecast and "would stop" not in forecast
    command("status")
    assert hub.fetched - {""} == {"config.json"}
    assert "decodes_to_its_frame" in command("build", status=3)  # The weights are random.
    assert hub.fetched - {""} == {"config.json", WEIGHTS}
    assert f"model    {MODEL}" in command("trace", out / "latent_videos/train/0/0.pt")

    # The latents are current for the same weights in a folder, and for a colleague who has not downloaded them.
    assert "changed" not in command("plan", vae=tmp_path / "model") + command("plan", home="theirs")
    assert "vae changed" in command("plan", vae=write_vae(tmp_path / "other", seed=2))
    assert "cannot load the VAE models/svd: there is no such folder" in command("plan", vae="models/svd")


def test_a_text_encoder_in_shards_is_fetched_by_its_index(hub, tmp_path):
    pipeline = tmp_path / "wan"
    write_umt5(pipeline)
    hub.files = {str(path.relative_to(pipeline)): path.read_bytes() for path in pipeline.glob("*/*")}
    shards = sorted(name for name in hub.files if name.endswith(".safetensors"))
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {"HF_HOME": str(tmp_path / "home"), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
    program = f"from robo_assets.media.encoders.text_files import *; print(*locate_text({MODEL!r}).weights, sep='\\n')"

    def located():
        return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).splitlines()

    paths = located()
    assert len(shards) > 1 and [Path(path).read_bytes() for path in paths] == [hub.files[name] for name in shards]
    hub.files = {}
    assert located() == paths
