"""Reads a pickle of NumPy arrays without running anything in it.

Each name that such a pickle may mention resolves to a stand-in that only records or checks its arguments, so not even
NumPy's own unpickling code sees the file's contents.
"""

import pickle
import re
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from typing import IO, Any, ClassVar

import numpy as np

from oarlock.errors import OarlockError

_MAX_TUPLE_ITEMS = 256
_MAX_GROWTH = 16
_MAKE_TUPLES = pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3 + pickle.REDUCE


class RefusedError(Exception):
    """The file is readable, but holds something other than what is wanted."""


@contextmanager
def explained(path: object, wanted: str, kind: type[OarlockError]) -> Iterator[None]:
    """Turns any failure to unpickle `path`, or to make sense of the result, into one error of this kind."""
    try:
        yield
    except OSError as error:
        raise kind(f"{path}: cannot be read: {error.strerror or error}") from error
    except RefusedError as error:
        raise kind(f"{path}: not a file of {wanted}: {error}") from error
    except (EOFError, struct.error) as error:
        raise kind(f"{path}: the file ends early; it is truncated or damaged") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise kind(f"{path}: the file is truncated or damaged ({error!r:.200})") from error


def unpickle(stream: IO[bytes], size: int, stand_ins: Mapping[str, object] | None = None) -> object:
    """The object in `stream`, which has `size` bytes, with a PickledArray for each array."""
    # Python 2 wrote an array's bytes as a string.
    unpickler = _Unpickler(_PickleFile(stream, size), encoding="latin1")
    unpickler.stand_ins = {**_STAND_INS, **(stand_ins or {})}
    unpickler.room = _MAX_GROWTH * size
    return unpickler.load()


class _PickleFile:
    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream = stream
        self._size = size

    def read(self, count: int, /) -> bytes:
        if count > self._size:
            raise EOFError
        return self._stream.read(count)

    def readline(self) -> bytes:
        """A name that was cut short must not pass for a foreign one."""
        line = self._stream.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        return line


class _PickledDtype:
    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"b1|[iu][1248]|f[248]|c8|c16", code):
            raise RefusedError(f"it holds an array of type {code!r:.100}, which is not a plain numeric type")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class PickledArray:
    def __init__(self, *placeholders: object) -> None:
        """NumPy pickles an empty array first, and its contents as state."""

    def __setstate__(self, state: tuple[int, tuple[int, ...], _PickledDtype, bool, bytes | str]) -> None:
        _, shape, element, fortran_order, data = state
        flat = np.frombuffer(_bytes(data) if isinstance(data, str) else data, element.dtype)
        stored = flat.reshape(shape, order="F" if fortran_order else "C")
        self.array = stored.astype(element.dtype.newbyteorder("="), order="C")


def _bytes(text: str = "", encoding: str = "latin1") -> bytes:
    """Protocol 2 has no bytes, and spells them as Latin-1 text."""
    return text.encode("latin1")


_STAND_INS: dict[str, object] = {
    "numpy.core.multiarray._reconstruct": PickledArray,
    "numpy._core.multiarray._reconstruct": PickledArray,
    "numpy.ndarray": None,
    "numpy.dtype": _PickledDtype,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.tuple": tuple,
}


def _with_small_tuples(load: Callable[[Any], None]) -> Callable[[Any], None]:
    """Hashing a tuple recurses without a check, so a deep one would end the process."""

    def checked(unpickler: Any) -> None:
        load(unpickler)
        items = unpickler.stack[-1:]
        for item in items:
            items += item[:_MAX_TUPLE_ITEMS] if isinstance(item, tuple) else ()
            if len(items) > _MAX_TUPLE_ITEMS:
                raise RefusedError(f"it has a tuple of over {_MAX_TUPLE_ITEMS} items, with those nested in it")

    return checked


# The C unpickler sizes a table by an index in the file, so one damaged byte can make it fill all memory.
class _Unpickler(pickle._Unpickler):
    stand_ins: Mapping[str, object]
    room: int
    stack: list[Any]

    def _load_build(self) -> None:
        """Pickle would set any attribute of anything, even of a stand-in."""
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, PickledArray | _PickledDtype):
            target.__setstate__(state)
        self._spend(target.array.nbytes if isinstance(target, PickledArray) else 0)

    def _load_reduce(self) -> None:
        arguments, function = self.stack.pop(), self.stack.pop()
        if function is OrderedDict and arguments:
            raise RefusedError("it fills a dict in a way that pickle does not")
        self._spend(sum(len(each) for each in arguments if isinstance(each, Sized)))
        self.stack.append(function(*arguments))

    def _spend(self, count: int) -> None:
        self.room -= count
        if self.room < 0:
            raise RefusedError("it repeats its contents, into many times its size")

    # A bytearray is allocated at its declared size, before any of it is read. The others call a class in further ways.
    dispatch: ClassVar[dict[int, Any]] = {
        code: _with_small_tuples(load) if code in _MAKE_TUPLES else load
        for code, load in (
            pickle._Unpickler.dispatch | {pickle.BUILD[0]: _load_build, pickle.REDUCE[0]: _load_reduce}
        ).items()
        if code
        not in pickle.BYTEARRAY8 + pickle.INST + pickle.OBJ + pickle.NEWOBJ + pickle.NEWOBJ_EX + pickle.FROZENSET
    }

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if full_name not in self.stand_ins:
            raise RefusedError(f"it asks for {full_name!r:.100}, and only NumPy arrays are admitted")
        return self.stand_ins[full_name]
