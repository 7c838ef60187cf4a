"""Scores rows over HTTP. It needs the `serve` extra."""

from oarlock.errors import OarlockError
from oarlock.extras import install_command

try:
    from oarlock.serve.limits import Limits
    from oarlock.serve.server import Server
except ModuleNotFoundError as error:
    raise OarlockError(f"serving needs {error.name}; run: {install_command('serve')}") from error

__all__ = ["Limits", "Server"]
