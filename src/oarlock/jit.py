"""How Oarlock's byte-level loops are compiled. Importing this module imports Numba."""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from oarlock.caching import read_entry, write_entry

Function = TypeVar("Function", bound=Callable[..., Any])


def helper(function: Function) -> Function:
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return cast(Function, numba.njit(**options)(function))


def entry_point(function: Function) -> Function:
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")(function)
    # Numba raises this where neither the package's folder nor the user's cache can be written.
    with suppress(RuntimeError):
        compiled._cache = _CheckedCache(function)
    return cast(Function, compiled)


@cache
def _source(file: str) -> bytes:
    """A module's text, with that of the native modules whose helpers and constants it imports, and of this one."""
    text = Path(file).read_bytes()
    modules = [sys.modules.get(name.decode()) for name in re.findall(rb"^from (oarlock\S*) import", text, re.MULTILINE)]
    native = [each for each in modules if hasattr(each, "helper") or hasattr(each, "entry_point")]
    return text + b"".join(_source(each.__file__) for each in native if each)


class _CheckedCache(FunctionCache):  # type: ignore[misc]
    """Numba's own files have no checksum, so damage ends the process, and two processes can mix up their index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source = _source(function.__code__.co_filename)
        stamp = f"{numba.__version__} {hashlib.sha256(source).hexdigest()}"
        self._cache_file = _Entries(Path(self.cache_path), function.__name__, stamp)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Numba would first import all that compiling needs, SciPy too. Running needs only its run-time library."""
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _Entries:
    """A file for each signature and processor. A new `stamp` writes over it."""

    def __init__(self, folder: Path, name: str, stamp: str) -> None:
        self._folder, self._name, self._stamp = folder, name, stamp

    def load(self, key: Any) -> Any:
        stored = read_entry(*self._place(key))
        return stored and pickle.loads(stored)

    def save(self, key: Any, data: Any) -> None:
        write_entry(*self._place(key), dumps(data))

    def _place(self, key: Any) -> tuple[Path, str]:
        signature, processor, _ = key
        kind = hashlib.sha256(f"{sys.implementation.cache_tag} {signature} {processor}".encode()).hexdigest()[:16]
        return self._folder / f"{self._name}-{kind}.oarlock-loop", f"{self._stamp} {self._name} {kind}"
