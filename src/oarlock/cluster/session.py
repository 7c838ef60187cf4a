"""Joins a Ray cluster, or starts a Ray that keeps to this machine."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from oarlock.errors import ClusterError
from oarlock.extras import install_command

Environment = Mapping[str, str | None]

_HOMES = ("HOME", "USERPROFILE")
_CONNECT_SECONDS = 10
_SHORT_FOLDER = "/tmp" if sys.platform == "darwin" else None
"""Under macOS's usual temporary folder, the paths of Ray's sockets would pass their limit of 103 bytes."""


def require(*modules: str) -> None:
    if missing := [name for name in modules if name not in sys.modules and find_spec(name) is None]:
        raise ClusterError(f"a cluster needs {' and '.join(missing)}; run: {install_command('cluster')}")


def quiet_settings() -> dict[str, str]:
    """For Ray's processes and their clients: loopback only, a token, and no usage statistics."""
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise Ray swaps loopback for the routable address.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1/",  # A head reports that reports are off.
        "RAY_worker_niceness": "0",  # Otherwise any other busy program gets nearly all of a core.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _token(),
    }


def quiet_home(folder: Path) -> dict[str, str]:
    """Without this file in its home, Ray asks the clouds' metadata addresses where it is."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    return dict.fromkeys(_HOMES, str(folder)) | {"PYTHONUSERBASE": site.getuserbase()}


def set_environment(changes: Environment) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def connected(address: str | None, cores: int, gpus: Sequence[int]) -> Iterator[Environment]:
    """Gives what the actors must put back in their environment. A Ray that the caller has started is used as it is."""
    with ExitStack() as stack:
        # Calls are abandoned after a failure, and a SIGTERM is no reason for a stack trace.
        stack.enter_context(
            environment({"RAY_IGNORE_UNHANDLED_ERRORS": "1", "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1"})
        )
        if (running := sys.modules.get("ray")) and running.is_initialized():
            yield {}
            return
        stack.callback(_restore_termination, signal.getsignal(signal.SIGTERM))
        usual = _join(address, stack) if address else _start(cores, gpus, stack)
        from ray._private import worker

        # Ray reports a lost process on standard output, which is for results.
        stack.callback(setattr, worker, "print_to_stdstream", write := worker.print_to_stdstream)
        worker.print_to_stdstream = lambda data, ignore_prefix: write(data | {"is_err": True}, ignore_prefix)
        yield usual


def _start(cores: int, gpus: Sequence[int], stack: ExitStack) -> Environment:
    temporary = tempfile.TemporaryDirectory(prefix="oarlock-", dir=_SHORT_FOLDER, ignore_cleanup_errors=True)
    folder = Path(stack.enter_context(temporary))
    stack.enter_context(environment(quiet_settings()))
    import ray
    from ray._private import ray_constants
    from ray._private.authentication_test_utils import reset_auth_token_state

    # Ray reads these settings once, and the caller may have imported it earlier.
    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    reset_auth_token_state()
    reaping = stack.enter_context(ExitStack())
    stack.callback(ray.shutdown)
    earlier = psutil.Process().children()
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(map(_visible_gpu, gpus))} if gpus else {}
    with environment(quiet_home(folder) | visible) as usual:
        ray.init(
            "local",
            num_cpus=cores,
            num_gpus=len(gpus),
            resources={"TPU": 0},  # Looking for TPUs asks Google's metadata address.
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=str(folder / "ray"),  # Ray opens this to all users, and `folder` keeps them out.
        )
    reaping.enter_context(_reaper(folder, [each for each in psutil.Process().children() if each not in earlier]))
    return {name: usual[name] for name in _HOMES}


def _reaper(folder: Path, started: Sequence[psutil.Process]) -> subprocess.Popen[bytes]:
    numbers = [str(each.pid) for process in started for each in (process, *process.children(recursive=True))]
    command = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py")), str(folder), *numbers]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _join(address: str, stack: ExitStack) -> Environment:
    if address != "auto":
        _require_listener(address)
    import ray

    stack.callback(ray.shutdown)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise ClusterError(
            f"cannot join the Ray cluster at {address}: {str(error).strip().splitlines()[0]}. Run this on one of "
            "its machines, with its RAY_AUTH_MODE and RAY_AUTH_TOKEN, or use `oarlock job submit`"
        ) from None
    return {}


def _require_listener(address: str) -> None:
    """Ray itself would try for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise ClusterError(f"the address of a Ray head is HOST:PORT or auto, not {address!r}") from None
    except OSError as error:
        raise ClusterError(
            f"no Ray head answers at {address} ({error.strerror or error}); start one, or leave the address out"
        ) from None


def _visible_gpu(number: int) -> str:
    """GPUs are numbered among those that this process may see."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return str(number)
    if number >= len(names := list(filter(None, visible.split(",")))):
        raise ClusterError(f"there is no GPU {number}: CUDA_VISIBLE_DEVICES shows {len(names)}")
    return names[number]


def _restore_termination(handler: object) -> None:
    if handler is not None and signal.getsignal(signal.SIGTERM) is not handler:  # Ray installs its own.
        signal.signal(signal.SIGTERM, handler)  # type: ignore[arg-type]


@cache
def _token() -> str:
    return secrets.token_hex(32)


@contextmanager
def environment(changes: Environment) -> Iterator[Environment]:
    usual = {name: os.environ.get(name) for name in changes}
    set_environment(changes)
    try:
        yield usual
    finally:
        set_environment(usual)
