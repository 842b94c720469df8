"""SeaweedFS as a real S3 server, a gate in front of it that counts and misbehaves, and stand-ins for two others."""

import hashlib
import http.client
import json
import re
import subprocess
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import s3fs

from robo_assets_tests.support import ROOT
from robo_assets_tests.system.commands import wait_until

LAYER = ROOT / ".venv/remote"
KEY, SECRET, TOKEN = "key-of-the-tests", "secret-of-the-tests", "hf_token_of_the_tests"
S3_PORT = 8333


class Seaweed:
    def __init__(self, folder):
        self.folder = folder
        identity = {"name": "lab", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.client = s3fs.S3FileSystem(
            key=KEY, secret=SECRET, endpoint_url=f"http://127.0.0.1:{S3_PORT}", use_listings_cache=False
        )

    def start(self):
        command = [LAYER / "seaweedfs/bin/weed", "server", "-ip=127.0.0.1", "-dir=.", "-master.telemetry=false"]
        command += ["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=0"]
        command += ["-s3", "-s3.config=s3.json", f"-s3.port={S3_PORT}", "-s3.port.iceberg=0"]
        command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        wait_until(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def upload(self, folder, place):
        files = [path for path in folder.rglob("*") if path.is_file()]
        self.client.pipe({f"{place}/{path.relative_to(folder)}": path.read_bytes() for path in files}, batch_size=8)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", S3_PORT)) as connection:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        return False


class Server(ThreadingHTTPServer):
    """`answer(request, body)` gives a status, headers and a body. `fault(request)` may say "drop" or "throttle"."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.log, self.fault = f"http://127.0.0.1:{self.server_port}", [], lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients get killed."""

    def served(self, method, pattern):
        """The path and size of each answer that went out whole."""
        return [(path, size) for verb, path, size in self.log if verb == method and re.search(pattern, path)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.place, self.query = unquote(urlsplit(self.path).path), dict(parse_qsl(urlsplit(self.path).query))
        if (fault := self.server.fault(self)) == "throttle":
            status, headers, body = self.server.THROTTLED
        else:
            status, headers, body = self.server.answer(self, sent)
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = fault == "drop"
        if not fault and status < 300:
            self.server.log.append((self.command, unquote(self.path), len(body)))
        self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Gate(Server):
    THROTTLED = 503, {}, b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"

    def answer(self, request, body):
        with closing(http.client.HTTPConnection("127.0.0.1", S3_PORT)) as connection:
            connection.request(request.command, request.path, body, dict(request.headers))
            response = connection.getresponse()
            kept = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
            return response.status, kept, response.read()


def _files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def _json(value, status=200, **headers):
    return status, {"Content-Type": "application/json", **headers}, json.dumps(value).encode()


def _ranged(request, data):
    if "Range" not in request.headers:
        return 200, {}, data
    first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
    return 206, {}, data[first : last + 1]


class Hub(Server):
    """The private dataset lab/cups, as huggingface_hub asks for it. Files come by a redirect to a signed address."""

    THROTTLED, PAGE = (429, {"Retry-After": "0"}, b"{}"), 10

    def __init__(self):
        super().__init__()
        self.commits, self.tags, self.main = {}, {}, None

    def commit(self, folder):
        self.main = hashlib.sha1(repr(files := _files(folder)).encode()).hexdigest()
        self.commits[self.main] = files
        return self.main

    def answer(self, request, _):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return _json({"error": "Repository not found"}, 401, **{"X-Error-Code": "RepoNotFound"})
        found = re.fullmatch(r"(?:/api|/cdn)?/datasets/lab/cups(?:/(\w+)/([^/]+)/?(.*))?", request.place)
        action, revision, path = found.groups("")
        if (commit := self.main if revision in ("", "main") else self.tags.get(revision, revision)) not in self.commits:
            return _json({"error": "Invalid rev id"}, 404, **{"X-Error-Code": "RevisionNotFound"})
        if action == "resolve":
            if path not in self.commits[commit]:
                return _json({"error": "Entry not found"}, 404, **{"X-Error-Code": "EntryNotFound"})
            if request.place.startswith("/cdn"):
                return _ranged(request, self.commits[commit][path])
            return 302, {"Location": f"{self.url}/cdn{quote(request.place)}?Signature={SECRET}"}, b""
        if action != "tree":
            return _json({"id": "lab/cups", "sha": commit})
        start, names = int(request.query.get("cursor", 0)), [at for at in self.commits[commit] if at.startswith(path)]
        page = [(name, self.commits[commit][name]) for name in names[start : start + self.PAGE]]
        entries = [{"type": "file", "path": at, "size": len(data), "oid": _digest(data)} for at, data in page]
        following = f'<{self.url}{request.place}?recursive=True&cursor={start + self.PAGE}>; rel="next"'
        return _json(entries, **({"Link": following} if start + self.PAGE < len(names) else {}))


class Google(Server):
    """The bucket `lab` of Cloud Storage's JSON API, as gcsfs asks for it."""

    THROTTLED, PAGE = _json({"error": {"code": 429, "message": "Slow down"}}, 429), 10

    def __init__(self, folder):
        super().__init__()
        self.files = _files(folder)

    def answer(self, request, _):
        if name := request.place.partition("/b/lab/o")[2].lstrip("/"):
            if name not in self.files:
                return _json({"error": {"code": 404, "message": "No such object"}}, 404)
            return _ranged(request, self.files[name]) if "alt" in request.query else _json(self._entry(name))
        start = int(request.query.get("pageToken", 0))
        names = [name for name in self.files if name.startswith(request.query.get("prefix", ""))]
        page = {"kind": "storage#objects", "items": list(map(self._entry, names[start : start + self.PAGE]))}
        return _json(page | ({"nextPageToken": str(start + self.PAGE)} if start + self.PAGE < len(names) else {}))

    def _entry(self, name):
        data = self.files[name]
        return {"kind": "storage#object", "bucket": "lab", "name": name, "size": str(len(data)), "etag": _digest(data)}


def _digest(data):
    return hashlib.sha1(data).hexdigest()
