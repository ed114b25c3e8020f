"""`--install` with the real uv, against an index on loopback that serves one tiny framework."""

import functools
import hashlib
import io
import os
import signal
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from support import wait_for

WHEEL = "tinychip-1.0-py3-none-any.whl"
METADATA = "Metadata-Version: 2.1\nName: tinychip\nVersion: 1.0\n"


@functools.cache
def wheel():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("tinychip.py", "")
        archive.writestr("tinychip.pth", str(Path(np.__file__).parents[1]))  # a worker needs NumPy
        archive.writestr("tinychip-1.0.dist-info/METADATA", METADATA)
        archive.writestr("tinychip-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        archive.writestr("tinychip-1.0.dist-info/RECORD", "")
    return buffer.getvalue()


class Index(BaseHTTPRequestHandler):
    """Holds back the download until the test releases it, and notes if the client has gone by then."""

    def do_GET(self):
        link = f"/{WHEEL}#sha256={hashlib.sha256(wheel()).hexdigest()}"
        body, server = f'<a href="{link}" data-core-metadata="true">{WHEEL}</a>'.encode(), self.server
        if self.path.endswith(".metadata"):
            body = METADATA.encode()
        elif self.path.endswith(".whl"):
            body = wheel()
            server.downloads += 1
            self.connection.settimeout(0.05)
            while not server.released:
                try:
                    server.abandoned = not self.connection.recv(1)
                    return
                except TimeoutError:
                    pass
            self.connection.settimeout(None)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def index():
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.downloads, server.released, server.abandoned = 0, False, False
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.released = True
        server.shutdown()


@pytest.fixture
def install(launch, spec, faithful, tmp_path, monkeypatch):
    """Start `qconform run --install` for the tiny framework, with the index at this port and no other."""
    site = tmp_path / "site"
    (site / "tiny_adapter").mkdir(parents=True)
    (site / "tiny_adapter/__init__.py").write_text(faithful.read_text())
    manifest = 'module = "tinychip"\nversion = "1.0"\n[builds.cpu]\nrequirements = ["tinychip=={version}"]'
    (site / "tiny_adapter/adapter.toml").write_text(manifest)
    (site / "tiny-1.0.dist-info").mkdir()
    (site / "tiny-1.0.dist-info/METADATA").write_text("Name: tiny\nVersion: 1.0\n")
    (site / "tiny-1.0.dist-info/entry_points.txt").write_text("[qconform.adapters]\ntiny = tiny_adapter\n")
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    path = spec(a=(1.0, 0, [3.0]))
    variables = {
        "PYTHONPATH": str(site),
        "QCONFORM_CACHE": str(tmp_path / "cache"),
        "PIP_CONFIG_FILE": os.devnull,
        "UV_CACHE_DIR": str(tmp_path / "uv"),
        "UV_NO_CONFIG": "1",
        "UV_HTTP_RETRIES": "0",
        "UV_HTTP_TIMEOUT": "180",
        "PYTHONUNBUFFERED": "1",
    }

    def call(port, out="out"):
        command = "run", path, "--target", "tiny", "--target", faithful, "--install", "-n", 1, "--out", out
        return launch(*command, PIP_INDEX_URL=f"http://127.0.0.1:{port}/simple", **variables)

    return call


@pytest.fixture
def dead_port():
    """Ours, and refusing every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_without_a_network_the_install_fails_in_one_message_and_the_rest_runs(install, dead_port):
    process = install(dead_port)
    out, err = process.communicate()
    assert (process.returncode, len(err.splitlines()), "1 exact, 1 not_run" in out) == (2, 1, True)
    assert "tiny 1.0 could not be installed" in err
    assert "Check the network" in err


def test_an_interrupted_install_leaves_no_process_and_the_next_one_finishes(install, index, tmp_path):
    for number, how in enumerate((signal.SIGINT, signal.SIGKILL), 1):
        index.abandoned, process = False, install(index.server_port)
        wait_for(lambda number=number: index.downloads == number)
        assert list(tmp_path.glob("cache/environments/*/pyvenv.cfg"))
        process.send_signal(how)
        err = process.communicate()[1]
        if how == signal.SIGINT:
            assert (process.returncode, "--install was interrupted" in err) == (2, True)
        wait_for(lambda: index.abandoned)
    index.released = True
    assert "2 exact" in install(index.server_port).communicate()[0]


def test_two_installs_at_once_share_one_download_and_later_runs_need_no_network(install, index, dead_port):
    first = install(index.server_port, "first")
    wait_for(lambda: index.downloads)
    second = install(index.server_port, "second")
    assert any(line.startswith("Waiting for another run") for line in second.stdout)
    index.released = True
    assert [first.wait(), second.wait(), index.downloads] == [0, 0, 1]
    assert install(dead_port).wait() == 0
