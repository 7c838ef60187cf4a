import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from oarlock.data import downloads, sources


@pytest.fixture
def no_real_downloads(monkeypatch, tmp_path):
    """Only `publish` gives a download an address."""
    monkeypatch.setenv("OARLOCK_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    unreachable = {name: downloads.Download((tmp_path / name).as_uri(), "") for name in sources.DOWNLOADS}
    monkeypatch.setattr(sources, "DOWNLOADS", unreachable)


@pytest.fixture
def publish(tmp_path, no_real_downloads):
    """Serves a file on the loopback interface, and returns its place on the server's disk."""
    (site := tmp_path / "site").mkdir()

    def publish(name, contents):
        (site / name).write_bytes(contents)
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        sources.DOWNLOADS[name] = downloads.Download(url, hashlib.md5(contents).hexdigest())
        return site / name

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()
        yield publish
        server.shutdown()
        thread.join()
