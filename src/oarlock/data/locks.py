"""One writer at a time. The system releases a lock when its process ends, so a kill leaves nothing to clear up."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from oarlock.errors import BusyError, OarlockError

SUFFIX = ".oarlock-lock"


@contextmanager
def claimed(path: Path, error: type[OarlockError], *, inside: bool = False, seconds: float = 0) -> Iterator[None]:
    """Keeps other processes and threads from claiming `path`, after waiting up to `seconds` for them.

    The lock is a hidden file beside `path`, or `inside` it. Raises `error` if that cannot be made.
    """
    from filelock import Timeout

    with ExitStack() as stack:
        try:
            real = path.resolve()
            file = real / SUFFIX if inside else lock_of(real)
            for folder in reversed([folder for folder in file.parents if not folder.exists()]):
                folder.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, folder)
            stack.enter_context(_holding(file, seconds))
        except Timeout:
            raise busy(path) from None
        except OSError as cause:
            raise error(f"{path}: cannot be written: {cause.strerror or cause}") from cause
        yield


def busy(path: Path) -> BusyError:
    return BusyError(f"{path}: another run is writing there; wait for it to end, or give this one another place")


def lock_of(path: Path) -> Path:
    return path.parent / f".{path.name}{SUFFIX}"


def is_held(file: Path) -> bool:
    """By any thread, this one included. A lock file that a killed process left is removed."""
    with suppress(OSError), _holding(file, 0) as was_ours:
        return was_ours
    return True


@contextmanager
def _holding(file: Path, seconds: float) -> Iterator[bool]:
    """Tells whether this thread held it already."""
    from filelock import FileLock

    lock = FileLock(file, is_singleton=True)
    was_ours = lock.is_locked
    with lock.acquire(timeout=seconds):
        try:
            yield was_ours
        finally:
            if not was_ours:  # While it is held, so that a waiting process sees it gone and makes another.
                with suppress(OSError):
                    file.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
