"""Cache entries that check themselves, so that a cache that is damaged, read-only or full costs only time."""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return Path(os.environ.get("OARLOCK_CACHE") or platformdirs.user_cache_dir("oarlock", appauthor=False))


def read_entry(path: Path, key: str) -> bytes | None:
    """What `write_entry` left there under the same key, if it is whole."""
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECKSUM_BYTES] == _checksum(key, contents := stored[_CHECKSUM_BYTES:]):
            return contents
    return None


def write_entry(path: Path, key: str, contents: bytes) -> None:
    """Any number of processes may do this at once. Where it cannot be done, nothing happens."""
    aside = path.with_stem(secrets.token_hex(8))
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        aside.write_bytes(_checksum(key, contents) + contents)
        aside.replace(path)
    except OSError:
        with suppress(OSError):
            aside.unlink()


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()
