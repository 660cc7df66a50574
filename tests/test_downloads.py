import hashlib
import os
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest
from samples import write
from test_formats import IMAGES, TEST_IMAGES, assert_splits, write_idx

import boildown
from boildown.data import downloads, known


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """A loopback server, which stands in for the home of fashion-mnist."""
    state = SimpleNamespace(requests=[], busy=0, cut=None, ranges=True, sent=0)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.headers)
            path, state.busy = Path(self.translate_path(self.path)), state.busy - 1
            if state.busy >= 0 or not path.exists():
                return self.send_error(503 if path.exists() else 404)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * state.ranges
            body = path.read_bytes()[start:]
            self.send_response(200 if not start else 206 if body else 416)
            self.send_header("Content-Length", len(body))
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            state.sent += len(body[: state.cut])
            return self.wfile.write(body[: state.cut])

        def log_message(self, *_):
            pass

    monkeypatch.setattr(downloads, "RETRY", downloads.RETRY.new(backoff_factor=0))
    write_idx("served/fashion-mnist")
    files = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in Path("served/fashion-mnist").iterdir()
    }
    monkeypatch.setitem(known.KNOWN, "fashion-mnist", known.KNOWN["fashion-mnist"]._replace(files=files))
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("BOILDOWN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("BOILDOWN_CACHE", "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield state
        server.shutdown()


def test_a_name_is_downloaded_once_with_progress(mirror):
    reports = []
    with boildown.watch(reports.append):
        for _ in range(2):
            assert_splits(
                boildown.read("fashion-mnist"), ["T-shirt/top", "Trouser"], IMAGES[..., 0], TEST_IMAGES[..., 0]
            )
    assert len(mirror.requests) == 4 and all("boildown" in headers["User-Agent"] for headers in mirror.requests)
    assert [report.fraction for report in reports if report.stage == "Downloading"] == [1] * 4


def test_a_wrong_download_is_not_kept(mirror):
    write("served/fashion-mnist/train-labels-idx1-ubyte.gz", "tampered")
    with pytest.raises(boildown.InputError, match="wrong checksum"):
        boildown.read("fashion-mnist")
    assert not list(Path("cache").rglob("train-labels*")) + list(Path("cache").rglob("*.part"))


def test_a_failed_download_says_which_file_to_put_where(mirror):
    os.rename("served/fashion-mnist", "by-hand")
    with pytest.raises(boildown.InputError, match=r"train-images-idx3-ubyte\.gz.* into cache/downloads/fashion-mnist"):
        boildown.read("fashion-mnist")
    shutil.copytree("by-hand", "cache/downloads/fashion-mnist", dirs_exist_ok=True)
    assert len(boildown.read("fashion-mnist").train) == 10
    write("cache/downloads/fashion-mnist/train-labels-idx1-ubyte.gz", "tampered")
    with pytest.raises(boildown.InputError, match="published checksum"):
        boildown.read("fashion-mnist")


def served_bytes():
    return sum(path.stat().st_size for path in Path("served/fashion-mnist").iterdir())


def test_a_busy_server_is_asked_again_and_cut_transfers_are_resumed(mirror):
    mirror.busy, mirror.cut = 3, 100
    assert len(boildown.read("fashion-mnist").train) == 10
    assert mirror.sent == served_bytes()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_transfer_is_called_one_and_the_next_run_finishes_it(mirror, ranges):
    mirror.cut, mirror.ranges = 100, False
    with pytest.raises(boildown.InputError, match="was cut after 100 bytes"):
        boildown.read("fashion-mnist")
    mirror.cut, mirror.ranges, mirror.sent = None, ranges, 0
    assert len(boildown.read("fashion-mnist").train) == 10
    assert mirror.sent == served_bytes() - 100 * ranges


@pytest.mark.parametrize("size", [10, 10_000])
def test_a_wrong_start_from_an_earlier_run_is_replaced(mirror, size):
    write("cache/downloads/fashion-mnist/.train-images-idx3-ubyte.gz.part", bytes(size))
    assert len(boildown.read("fashion-mnist").train) == 10


def test_a_folder_can_be_the_mirror(mirror, monkeypatch):
    monkeypatch.setenv("BOILDOWN_MIRROR", Path("served").absolute().as_uri())
    assert len(boildown.read("fashion-mnist").train) == 10 and not mirror.requests
