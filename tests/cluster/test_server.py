import numpy as np
import pytest

import oarlock as ok
from oarlock.cluster import Cluster
from oarlock.cluster.server import Shard, Table
from oarlock.cluster.shares import batch_size_of
from oarlock.errors import ClusterError
from oarlock.nn import init
from oarlock.passes.sharding import Holding
from oarlock.runtime import Engine
from oarlock.train import row_files

INITIALIZERS = [init.normal(), init.truncated_normal(), init.xavier(), init.constant(np.arange(202).reshape(101, 2))]


@pytest.mark.parametrize("initializer", INITIALIZERS)
def test_shards_start_as_the_whole_table_does(initializer, monkeypatch):
    monkeypatch.setattr(row_files, "BLOCK_BYTES", 80)
    whole, idle = ok.Variable("t", (101, 2), initializer).first_contents(5), Holding(ok.Program({}), ok.Program({}))
    for place in range(3):
        tables = {"t": Table((101, 2), "float32", initializer)}
        shard = Shard(idle, Engine("reference"), (place, 3), tables, {}, 5, (), 0, ())
        np.testing.assert_array_equal(shard.read("t", slice(None)), whole[place::3])


@pytest.mark.parametrize("shape", [(8, 2), ("batch", "batch"), (2, "batch")])
def test_inputs_that_cannot_be_shared_out_are_refused(shape):
    with pytest.raises(ClusterError, match="among workers"):
        batch_size_of(ok.Program({"sum": ok.input("x", shape).sum()}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be a whole number from 1 to 4,096"),
        ({"workers": 2, "min_workers": 3}, "min_workers must be a whole number from 1 to 2"),
        ({"staleness": 1}, "need at least one server"),
        ({"workers": 3, "gpus": (0, 1)}, "one GPU of this machine for each worker"),
    ],
)
def test_settings_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ClusterError, match=message):
        Cluster(**options)
