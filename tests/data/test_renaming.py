import errno
from pathlib import Path

import pytest

from oarlock.data import renaming
from oarlock.data.files import written_aside
from oarlock.errors import DataError


def refuse(monkeypatch, times, winerror):
    """Makes renaming fail at first. Gives the list of tries."""
    tries, replace = [], Path.replace

    def reluctantly(source, target):
        tries.append(target)
        if len(tries) > times:
            return replace(source, target)
        error = PermissionError(errno.EACCES, "Access is denied")
        error.winerror = winerror
        raise error

    monkeypatch.setattr(Path, "replace", reluctantly)
    return tries


def write(path, contents):
    with written_aside(path) as aside:
        aside.write_bytes(contents)


@pytest.mark.parametrize("winerror", [5, 32])
def test_a_file_that_is_in_use_for_a_moment_is_waited_for(tmp_path, monkeypatch, winerror):
    refuse(monkeypatch, 2, winerror)
    write(tmp_path / "scores", b"new")
    assert (tmp_path / "scores").read_bytes() == b"new"


def test_a_file_that_stays_in_use_is_kept_and_the_message_says_why(tmp_path, monkeypatch):
    write(tmp_path / "scores", b"old")
    monkeypatch.setattr(renaming, "_PATIENCE_SECONDS", 0)
    refuse(monkeypatch, 1000, 32)
    with pytest.raises(DataError, match="scores: cannot be written: it is in use or read-only; close the program"):
        write(tmp_path / "scores", b"new")
    assert (tmp_path / "scores").read_bytes() == b"old"


def test_other_systems_refusals_are_final(tmp_path, monkeypatch):
    tries = refuse(monkeypatch, 1, None)
    with pytest.raises(DataError, match="Access is denied"):
        write(tmp_path / "scores", b"new")
    assert len(tries) == 1
