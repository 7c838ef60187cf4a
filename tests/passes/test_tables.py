import numpy as np
import pytest

import oarlock as ok
from oarlock.errors import IdError, OarlockError
from oarlock.passes.tables import lookup_tables, shrink_tables

IDS = ok.input("ids", ("batch", 2), "int64")


@pytest.mark.parametrize(("storage", "error", "size"), [("int8", 1 / 254, 50 * 15), ("float16", 2**-11, 50 * 20)])
def test_each_row_is_as_exact_as_its_own_size_allows(backend, storage, error, size):
    random = np.random.default_rng(0)
    wide = (random.normal(size=(50, 9)) * np.geomspace(1e-3, 1e3, 50)[:, None]).astype(np.float32)
    wide[7] = 0
    weights = {"wide": wide, "narrow": random.normal(size=(50, 1)).astype(np.float32)}
    program = ok.Program({name: ok.Parameter(name, each.shape)[IDS] for name, each in weights.items()})
    smaller, stored = shrink_tables(program, weights, storage)
    assert sum(each.nbytes for each in stored.values()) == size
    executor, ids = ok.Executor(backend, scope=ok.Scope(stored)), np.arange(50).reshape(25, 2)
    for name, got in executor.run(ok.from_json(ok.to_json(smaller)), {"ids": ids}).items():
        expected = weights[name][ids]
        assert got.dtype == np.float32
        assert (abs(got - expected) <= 1.001 * error * abs(expected).max(-1, keepdims=True)).all()
    with pytest.raises(IdError):
        executor.run(smaller, {"ids": [[0, 50]]})


def test_what_is_read_whole_is_left_alone():
    table, tied, fixed = (ok.Parameter(name, (5, 8)) for name in ("table", "tied", "fixed"))
    total = table[IDS + 1].sum() + (tied[IDS] @ tied.T).sum() + fixed[ok.constant([0, 2], "int64")].sum()
    assert [each.name for each in lookup_tables(ok.Program({"total": total}))] == ["table"]


def test_numbers_beyond_float16_are_refused():
    program = ok.Program({"rows": ok.Parameter("table", (1, 1))[IDS]})
    with pytest.raises(OarlockError, match="float16 ends at"):
        shrink_tables(program, {"table": np.full((1, 1), -1e5, np.float32)}, "float16")


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_a_table_held_in_16_bits_is_coded_as_exactly(half):
    table = (np.random.default_rng(0).normal(size=(200, 8)) * np.geomspace(1e-6, 1, 200)[:, None]).astype(half)
    program = ok.Program({"rows": ok.Parameter("table", table.shape)[IDS]})
    smaller, stored = shrink_tables(program, {"table": table}, "int8")
    got = ok.Executor("reference", scope=ok.Scope(stored)).run(smaller, {"ids": np.arange(200).reshape(100, 2)})["rows"]
    expected = table.astype(np.float32).reshape(got.shape)
    assert (abs(got - expected) <= 1.001 / 254 * abs(expected).max(-1, keepdims=True)).all()
