"""Scores rows over HTTP. It needs the `serve` extra."""

from oarlock.errors import OarlockError

try:
    from oarlock.serve.limits import Limits
    from oarlock.serve.server import Server
except ModuleNotFoundError as error:
    raise OarlockError(f"serving needs {error.name}; run: pip install 'oarlock[serve]'") from error

__all__ = ["Limits", "Server"]
