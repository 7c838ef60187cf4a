"""The cut step, with NumPy in place of workers and servers, against the uncut one."""

import pickle
from functools import cache

import numpy as np
import pytest

import oarlock as ok
import oarlock.cluster.plan  # Teaches pickle about programs.
from oarlock import nn, optim
from oarlock.errors import GraphError
from oarlock.passes.cut import FIRST_ROW, SHARE, cut
from oarlock.passes.sharding import PULLED, place_on_servers
from tests.cluster.toys import click_model, click_rows

OPTIMIZERS = {
    "momentum": optim.SGD(0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
    "clipped": optim.Adam(0.01, clip_norm=0.1, clip_value=0.02),
    "averaged": optim.AdamW(optim.schedules.linear(0.01, 9), average=optim.WindowedAverage(2)),
    "catching up": optim.Adagrad(weight_decay=0.1, catch_up=True),
    "accumulated": optim.RMSprop(1e-3, accumulate=2),
    "dense tables": optim.Adam(dense_below=100),
    "ftrl": optim.FTRL(l1=1e-3),
}
BATCHES = [click_rows(11, seed) for seed in range(3)]
EDGES = [(0, 4), (4, 5), (5, 11)]


def cut_step(loss, optimizer, **options):
    size = ok.input("y", ("batch",)).shape[0]
    return cut({"loss": loss}, lambda differentiate: optimizer.updates(loss, None, differentiate), size, **options)


def assert_as_if_uncut(scope, loss, optimizer):
    executor, program = ok.Executor("reference"), ok.Program({}, optimizer.updates(loss))
    for batch in BATCHES:
        executor.run(program, batch)
    for name, expected in executor.scope.items():
        judged = np.sign if name.endswith("pending_uses") else np.asarray  # A worker merges its uses of a row.
        np.testing.assert_allclose(judged(scope[name]), judged(expected), 1e-5, 1e-5, err_msg=name)


def shares(batch):
    for first, stop in EDGES:
        own = {name: rows[first:stop] for name, rows in batch.items()}
        yield own | {SHARE: (stop - first) / 11, FIRST_ROW: first}


def exchanged(step, sent):
    sums = {name: sum(each[name] for each in sent) for name in step.summed}
    return sums | {name: np.concatenate([each[name] for each in sent]) for name in step.listed}


@cache
def sent_over(program):
    return pickle.loads(pickle.dumps(program))


def run(program, scope, feeds):
    return ok.Executor("reference", scope=scope).run(sent_over(program), feeds)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_three_workers_equal_one(name):
    loss, executor = click_model()[0], ok.Executor("reference")
    step = cut_step(loss, OPTIMIZERS[name])
    assert not step.compute.updates
    for batch in BATCHES:
        executor.run(step.update, exchanged(step, [executor.run(step.compute, own) for own in shares(batch)]))
    assert_as_if_uncut(executor.scope, loss, OPTIMIZERS[name])


@pytest.mark.parametrize(("servers", "dense"), [(3, False), (2, True)])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_servers_change_nothing(name, servers, dense):
    loss, scope = click_model()[0], ok.Scope()
    step = cut_step(loss, OPTIMIZERS[name], narrow=not dense)
    placed = place_on_servers(step, servers, dense)
    assert ("table.weight" in placed.split) == (name != "accumulated")
    for variable in (step.compute.variables | step.update.variables).values():
        scope.provide(variable)
    holders = [(placed.worker, None), *((holding, shard) for shard, holding in enumerate(placed.servers))]
    for batch in BATCHES:
        sent = []
        for own in shares(batch):
            for label, ids in run(placed.lookup, ok.Scope(), own).items():
                own |= {PULLED + table: scope[table][ids] for table in placed.tables[label]}
            sent.append(run(placed.compute, scope, own))
        parts, norms = [], {}
        for holding, shard in holders:
            feeds, rows = exchanged(step, sent), slice(shard, None, servers)
            for ids in placed.split_ids:
                here = feeds[ids] % servers == shard
                feeds |= {each: feeds[each][here] for each in step.joined[ids]} | {ids: feeds[ids][here] // servers}
            held = ok.Scope({x: scope[x][rows if x in placed.split else ...] for x in holding.update.variables})
            parts.append((holding, held, feeds, rows))
            norms |= {x: norms.get(x, 0) + term for x, term in run(holding.norms, held, feeds).items()}
        for holding, held, feeds, rows in parts:
            run(holding.update, held, feeds | norms)
            for x in holding.update.updates:
                scope.storage(x)[rows if x in placed.split else ...] = held[x]
    assert_as_if_uncut(scope, loss, OPTIMIZERS[name])


def test_tables_travel_as_rows_and_folded_weights_as_their_fold():
    def elements(step):
        return sum(step.compute.outputs[name].type.size for name in step.summed)

    loss = click_model()[0]
    narrow, plain = (cut_step(loss, optim.Adam(), narrow=each) for each in (True, False))
    assert elements(plain) == sum(x.type.size for x in ok.parameters(loss) if x.shape[:1] != (50,))
    assert elements(narrow) < elements(plain) / 2
    assert sorted(name.rpartition("/")[2] for rows in narrow.joined.values() for name in rows) == [
        "scalars.weight",
        "table.weight",
    ]


def test_counts_add_up_and_running_means_are_averaged():
    y, seen = ok.input("y", ("batch",)), ok.Variable("seen", (), nn.init.constant(0), "int64")
    normalized = nn.BatchNorm(name="norm")(ok.accrue(y, seen, (y > 0).astype("int64").sum())[:, None])
    step, executor = cut_step(normalized.mean(), optim.SGD()), ok.Executor("reference")
    executor.run(step.update, exchanged(step, [executor.run(step.compute, own) for own in shares(BATCHES[0])]))
    assert executor.scope["seen"] == BATCHES[0]["y"].sum()
    assert executor.scope["norm.running_mean"] == pytest.approx(0.1 * BATCHES[0]["y"].mean())


def test_state_that_is_carried_between_batches_is_refused():
    y, last = ok.input("y", ("batch",)), ok.Variable("last", (), nn.init.constant(0))
    with pytest.raises(GraphError, match="last carries state from one batch to the next"):
        cut_step(nn.Linear(1)(ok.accrue(y, last, y[-1], keep=0)[:, None]).mean(), optim.SGD())


def test_a_table_that_is_also_read_whole_stays_whole():
    ids, table = ok.input("ids", ("batch",), "int64"), nn.Embedding(9, 2, name="tied")
    assert not place_on_servers(cut_step((table(ids) @ table.weight.T).mean(), optim.SGD()), 2).split
