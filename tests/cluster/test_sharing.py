"""The shared-memory exchange, between threads."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from oarlock.cluster.actor import Halted
from oarlock.cluster.sharing import SharingGroup


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def sent(rank, step):
    generator = np.random.default_rng([rank, step])
    rows = generator.integers(0, 3 * step**2 + 1)
    dense = [generator.normal(size=(3, 5)).astype(np.float32), np.array(rank + step)]
    return dense, [generator.integers(0, 2**62, rows), generator.normal(size=(rows, 2))]


def test_everyone_gets_the_sums_and_the_lists_as_they_grow(tmp_path):
    def work(rank):
        group = SharingGroup("meeting", rank, [os.getpid()] * 3, 60)
        for step in range(40):
            dense, lists = zip(*(sent(each, step) for each in range(3)), strict=True)
            expected = [*map(sum, zip(*dense, strict=True)), *map(np.concatenate, zip(*lists, strict=True))]
            for got, wanted in zip(group.exchange(*sent(rank, step)), expected, strict=True):
                np.testing.assert_array_equal(got, wanted, strict=True)
        return group

    with ThreadPoolExecutor(3) as pool:
        for group in list(pool.map(work, range(3))):
            group.close()
    del group  # Windows keeps the files while they are mapped.
    assert not list(tmp_path.iterdir())


def test_nobody_waits_for_a_worker_that_has_died_or_left():
    with subprocess.Popen([sys.executable, "-c", ""]) as ended, pytest.raises(Halted):
        SharingGroup("died", 0, [os.getpid(), ended.pid], 600).exchange(*sent(0, 1))
    staying, leaving = (SharingGroup("left", rank, [os.getpid()] * 2, 600) for rank in range(2))
    leaving.close()
    with pytest.raises(Halted):
        staying.exchange(*sent(0, 1))
