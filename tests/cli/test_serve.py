import os
import re
import signal
import subprocess
import sys

import httpx
import pytest

from oarlock.extras import install_command
from tests.serve.serving import ROW, TOKEN, clicks, predicted, scores

# As on Windows: no uvloop, no handlers on the loop, and none of the signals that it lacks.
WITHOUT_POSIX = """
import asyncio, signal, sys
sys.modules["uvloop"] = None
asyncio.SelectorEventLoop.add_signal_handler = None
for name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGQUIT", "SIGKILL", "SIGALRM", "SIGPIPE"):
    vars(signal).pop(name, None)
from oarlock.cli import main
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a test cannot send Ctrl-C to one process there")
@pytest.mark.parametrize(("start", "stop"), [(["-m", "oarlock"], "SIGTERM"), (["-c", WITHOUT_POSIX], "SIGINT")])
def test_it_serves_until_it_is_asked_to_stop(tmp_path, start, stop):
    clicks().save(tmp_path / "点击 model" / "0")
    (tmp_path / "token").write_text(TOKEN + "\r\n", encoding="utf-8-sig")
    options = ["--token-file", tmp_path / "token"] if stop == "SIGINT" else []
    command = [sys.executable, *start, "serve", tmp_path / "点击 model", "--port", "0", "--backend", "reference"]
    variables = os.environ | {"OARLOCK_TOKEN": "one-that-the-file-overrides" if options else TOKEN}
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, env=variables, encoding="utf-8") as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127.0.0.1:\d+", line)))
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                assert client.get("/model").status_code == 401
                client.headers["Authorization"] = f"Bearer {TOKEN}"
                assert predicted(client, [ROW])["scores"] == pytest.approx(scores(clicks(), [ROW]))
                server.send_signal(getattr(signal, stop))
                assert server.wait(60) == 0 and server.stderr.read().endswith("Stopped.\n")
        finally:
            server.kill()


def test_mistakes(oarlock, monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.delenv("OARLOCK_TOKEN", raising=False)
    assert "no such folder" in oarlock.error("serve", "nowhere", "--port", 0)
    assert "token: cannot be read" in oarlock.error("serve", "nowhere", "--token-file", "token")
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listened"))
    assert "OARLOCK_TOKEN" in oarlock.error("serve", "nowhere", "--host", "0.0.0.0")
    for name in [name for name in sys.modules if name.startswith("oarlock.serve")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert install_command("serve") in oarlock.error("serve", "nowhere")
