"""Puts the parts together, and runs them on uvicorn."""

from __future__ import annotations

import gc
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import FrameType

import pyarrow as pa
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from oarlock.errors import JobError
from oarlock.features.hashing import hash_keys
from oarlock.jobs.scoring import load_for_scoring
from oarlock.runtime import Engine
from oarlock.serve.access import Access
from oarlock.serve.batching import Batcher
from oarlock.serve.front import Front, Traffic
from oarlock.serve.limits import Limits
from oarlock.serve.monitoring import Monitor
from oarlock.serve.routes import routes
from oarlock.serve.versions import Versions
from oarlock.train.display import say

_LOOP = "winloop:new_event_loop" if sys.platform == "win32" else "auto"
"""On Windows, asyncio's own loop stops listening for good when a caller hangs up while it is being accepted."""
_HEAD_BYTES = 64 << 10
_BACKLOG = 2048
_IDLE_SECONDS = 75
"""Longer than the 60 s for which load balancers usually keep a connection, so that they are the ones to close it."""
_SWITCH_SECONDS = 1e-4
"""Compiling a new version holds the interpreter, and a request must get it back many times."""


class Server:
    """Making one opens the port and loads the model. With `port=0` the system chooses, and `url` tells."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        token: str | None = None,
        limits: Limits | None = None,
        absent_is_missing: bool = False,
        poll_seconds: float = 1.0,
        mapped: bool = False,
        engine: Engine | None = None,
        tell: Callable[[str], object] = say,
    ) -> None:
        host = "127.0.0.1" if host.lower() == "localhost" else host.strip("[]")
        access, limits, traffic = Access(host, token), limits or Limits(), Traffic()
        self._poll_seconds, self._tell = poll_seconds, tell
        with ExitStack() as undo:
            self._socket = undo.enter_context(_listen(host, port))
            load = partial(load_for_scoring, engine=engine or Engine(), mapped=mapped)
            self.versions = versions = Versions(Path(model).expanduser(), load, absent_is_missing, tell)
            undo.pop_all()
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        self._batcher = Batcher(lambda: versions.current, limits, tell)
        others = routes(Monitor(traffic, self._batcher, versions), limits, access.needs_token)
        config = uvicorn.Config(
            Front(access, self._batcher, limits, traffic, others),
            loop=_LOOP,
            http=_Protocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            workers=1,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=max(round(limits.seconds), 1),
        )
        self._uvicorn = _Uvicorn(config)

    def run(self) -> None:
        """Until `stop`, or on the main thread Ctrl-C or SIGTERM. The requests in hand are answered first."""
        stopped = threading.Event()
        watcher = threading.Thread(target=self.versions.watch, args=(stopped, self._poll_seconds), name="oarlock-watch")
        with ExitStack() as ending:
            ending.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SWITCH_SECONDS)
            watcher.start()
            for end in (watcher.join, self._batcher.close, self._socket.close, stopped.set):
                ending.callback(end)
            self._tell(f"Serving at {self.url}. Try it at {self.url}/docs, and stop it with Ctrl-C.")
            self._uvicorn.run([self._socket])
        self._tell("Stopped.")

    def stop(self) -> None:
        """Asks the server to answer the requests in hand and end. It does not wait."""
        self._uvicorn.should_exit = True

    @contextmanager
    def running(self) -> Iterator[Server]:
        """Serves on another thread, for the length of the block."""
        thread = threading.Thread(target=self.run, name="oarlock-serve")
        thread.start()
        try:
            yield self
        finally:
            self.stop()
            thread.join()


def hide_libraries_from_collector(engine: Engine) -> None:
    """For a process that only serves, before it loads a model. A walk through them stalls requests for 0.1 s."""
    engine.make_backend()
    hash_keys(pa.array(["Numba imports most of itself at its first call"]))
    gc.collect()
    gc.freeze()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise JobError(f"cannot listen on {host}, port {port}: {reason}; choose another --port or --host") from error
    # Connections inherit this. Without uvloop they would lack it, and each answer's body would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Uvicorn(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own raises the signal again afterwards, which makes a clean stop look like a failure."""
        self.force_exit, self.should_exit = self.should_exit, True


class _Protocol(HttpToolsProtocol):
    """httptools gathers headers of any size."""

    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        before = self.scope
        super().data_received(data)
        if self.scope is not before or (self.cycle is not None and self.cycle.scope is before):
            self._head_bytes = 0
            return
        self._head_bytes += len(data)
        if self._head_bytes > _HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {_HEAD_BYTES:,} bytes.")
