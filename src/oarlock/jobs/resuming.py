"""The checkpoints of a job that saves one model at its end, and what every job says when it is stopped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def checkpoints_beside(out: Path) -> Path:
    return Path(f"{out.resolve()}.checkpoints")


@contextmanager
def telling_how_to_resume(tell: Callable[[str], object]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        tell("Stopped. To continue from the last checkpoint, run the same command with --resume.")
        raise
