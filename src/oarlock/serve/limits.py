"""How much a server takes on."""

from dataclasses import dataclass

from oarlock.errors import JobError


@dataclass(frozen=True)
class Limits:
    """How much a server accepts before it refuses a request."""

    body_bytes: int = 32 << 20
    """Of a request, with what its rows share counted once for each row."""
    rows: int = 10_000
    queue: int = 1024
    """Requests that wait to be scored."""
    seconds: float = 30.0
    """For a body to arrive, for a request's turn to come, and for the last answers when the server stops."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not limit > 0:
                raise JobError(f"the limit on {name} must be above 0, not {limit!r}")

    @property
    def held_bytes(self) -> int:
        """Of all bodies that are not yet answered."""
        return 4 * self.body_bytes
