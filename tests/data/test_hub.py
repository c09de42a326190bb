"""A hub id, through the real `datasets` client and a small stand-in for the hub on loopback."""

import json
import os
import subprocess
import sys
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlparse

import pytest

CARD = """---
configs:
- config_name: main
  data_files: [{split: train, path: a.csv}, {split: test, path: b.csv}]
---
"""
LOAD = """
import datasets, json, pathlib, sources
datasets.config.USE_PARQUET_EXPORT = False  # It would ask a second host.
print(json.dumps(sources.load(pathlib.Path(), "org/sums", subset="main", split="test")))
"""


class Hub(BaseHTTPRequestHandler):
    def answer(self):
        files, path = self.server.files, unquote(urlparse(self.path).path)
        commit = sha1(repr(files).encode()).hexdigest()
        entries = [{"type": "file", "path": name, "size": len(text), "oid": commit} for name, text in files.items()]
        if "/resolve/" in path:
            body = files.get(path.rpartition("/")[2])
        elif "/paths-info/" in path:
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            body = json.dumps([entry for entry in entries if entry["path"] in asked])
        elif "/tree/" in path:
            body = json.dumps(entries) if path.endswith((commit, "main")) else None
        else:
            body = json.dumps({"id": "org/sums", "sha": commit}) if path.startswith("/api/datasets/") else None
        self.send_response(404 if body is None else 200)
        tag = {"X-Error-Code": "EntryNotFound"} if body is None else {"ETag": sha1(body.encode()).hexdigest()}
        for header in (tag | {"X-Repo-Commit": commit, "Content-Length": len(body or "")}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else (body or "").encode())

    do_GET = do_HEAD = do_POST = answer  # noqa: N815

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_hub_data_set_keeps_its_text_and_follows_its_revision(hub, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_HUB_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hf")}
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "HF_HUB_DISABLE_TELEMETRY": "1"}
    for answer in ("0042", "NA"):
        hub.files = {"README.md": CARD, "a.csv": "question,answer\na,1\n", "b.csv": f"question,answer\nb,{answer}\n"}
        (row,) = json.loads(subprocess.check_output([sys.executable, "-c", LOAD], cwd=tmp_path, env=environment))
        assert (row["prompt"], row["answer"]) == ("b", answer)
