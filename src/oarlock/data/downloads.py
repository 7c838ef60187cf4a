"""Fetches a public file once, into the user's cache."""

import os
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import platformdirs

from oarlock.data.files import checksum
from oarlock.data.renaming import folder_beside, move
from oarlock.errors import DataError

MAX_DOWNLOAD_BYTES = 1 << 30
_TIMEOUT_SECONDS = 30


class Download(NamedTuple):
    url: str
    md5: str
    """The checksum that the file's publishers give."""

    @property
    def name(self) -> str:
        return unquote(self.url).rpartition("/")[2]


def data_folder() -> Path:
    return Path(os.environ.get("OARLOCK_DATA") or platformdirs.user_cache_path("oarlock", appauthor=False) / "datasets")


def cached(download: Download, dataset: str) -> Path:
    """The file, downloaded unless the cache has a sound copy. Only a whole, checked file gets its final name."""
    from http.client import HTTPException  # The network modules are slow to import.

    path = data_folder() / dataset / download.name
    try:
        if path.is_file() and checksum(path, "md5") == download.md5:
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        print(f"Downloading {download.url} to {path.parent}", file=sys.stderr)
        with folder_beside(path) as aside:
            partial = aside / download.name
            _transfer(download.url, partial)
            if (found := checksum(partial, "md5")) != download.md5:
                raise OSError(f"its MD5 sum is {found}, and should be {download.md5}")
            move(partial, path)
    except (OSError, HTTPException) as error:
        raise DataError(
            f"{download.url}: cannot be downloaded: {error}; try again, or get it another way and put it in "
            f"{path.parent}"
        ) from error
    return path


def _transfer(url: str, path: Path) -> None:
    from urllib.request import urlopen

    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
        while piece := response.read(1 << 20):
            if file.tell() + len(piece) > MAX_DOWNLOAD_BYTES:
                raise OSError(f"it is over the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
            file.write(piece)
