import numpy as np
import pyarrow as pa
import pytest
import torch

import oarlock as ok
from oarlock.backends.cpu import CpuBackend
from oarlock.errors import FeedError

X = ok.ragged_input("x", (3,), "float64")


def pooled(x):
    padded, mask = x.to_padded(2)
    squares = x.from_padded(padded**2).sum()
    weighted = x.with_rows(x.softmax().rows * x.rows).sum()
    return ok.stack(
        [x.sum(), x.mean(), x.max(), x.first(), x.last(), weighted, squares, padded[:, 0] * mask.sum(1)[:, None]], 1
    )


def pooled_alone(rows):
    if not len(rows):
        return rows.sum(0).expand(8, 3)
    weighted, tail = (rows.softmax(0) * rows).sum(0), rows[-2:]
    return torch.stack(
        [rows.sum(0), rows.mean(0), rows.amax(0), rows[0], rows[-1], weighted, (tail**2).sum(0), tail[0] * len(tail)]
    )


def test_a_batch_gives_what_its_sequences_give_alone(backend):
    y = pooled(X)
    run = ok.Executor(backend).compile(ok.Program({"y": y, "slope": ok.gradients((y**2).sum(), [X.rows])[0]}))
    for lengths in ([3, 0, 1, 40, 0], [0, 0], [2]):
        sequences = [torch.tensor(np.random.default_rng(n).normal(size=(n, 3)), requires_grad=True) for n in lengths]
        expected = torch.stack(list(map(pooled_alone, sequences)))
        (expected**2).sum().backward()
        found = run({"x": [each.tolist() for each in sequences]})
        np.testing.assert_allclose(found["y"], expected.detach(), atol=1e-12)
        np.testing.assert_allclose(found["slope"], torch.cat([each.grad for each in sequences]), atol=1e-10)


def test_lists_arrow_and_flat_arrays_feed_alike():
    ids, lists = ok.ragged_input("ids", (), "int64"), [[2**53 + 1, 2], [], [3]]
    sliced = pa.array([[9], *lists]).slice(1)
    forms = [{"ids": each} for each in (lists, sliced, pa.chunked_array([lists[:1], lists[1:]]))]
    for feeds in [*forms, {"ids.rows": [2**53 + 1, 2, 3], "ids.offsets": [0, 2, 2, 3]}]:
        assert ok.Executor().run(ids.sum(), feeds).tolist() == [2**53 + 3, 0, 3]


@pytest.mark.parametrize("given", [[1, 2], pa.array([[1], None]), pa.array([[1, None]]), pa.array([1]), 5])
def test_a_feed_that_is_not_sequences_is_refused(given):
    with pytest.raises(FeedError, match="ids"):
        ok.Executor("reference").run(ok.ragged_input("ids", (), "int64").sum(), {"ids": given})


@pytest.mark.parametrize("offsets", [[1, 2, 4], [0, 2, 3], [0, 5, 4], [0, -(2**62), 4], [0, 2**62, 4], []])
def test_bad_offsets_are_an_error(backend, offsets):
    with pytest.raises(FeedError, match="offsets"):
        ok.Executor(backend).run(X.sum(), {"x.rows": np.ones((4, 3)), "x.offsets": offsets})


def test_an_input_like_another_must_have_its_lengths(backend):
    weights = ok.ragged_input("weights", (), "float64", like=X)
    total, executor = X.with_rows(X.rows * weights.rows[:, None]).sum(), ok.Executor(backend)
    x = [[[1, 2, 3], [1, 1, 1]], [[0, 1, 0]]]
    assert executor.run(total, {"x": x, "weights": [[1, 2], [5]]}).tolist() == [[3, 4, 5], [0, 5, 0]]
    with pytest.raises(FeedError, match="weights must have the lengths"):
        executor.run(total, {"x": x, "weights": [[1], [2, 5]]})


@pytest.mark.parametrize("read", [X.mean(), X.rows])
def test_the_trainer_counts_sequences_as_rows(read):
    trainer = ok.Trainer(ok.nn.Linear(1)(read).mean(), ok.optim.SGD(), progress=False)
    assert trainer.fit([{"x": [np.ones((5, 3)), np.ones((2, 3))]}]).rows == 2


def test_a_ragged_target_gives_its_sequences(backend):
    documents, executor = ok.ragged_input("documents", (), "int64", levels=2), ok.Executor(backend)
    feeds, sums = {"documents": [[[1, 2], []], [], [[4]]]}, documents.grouped(documents.sum())
    assert [each.tolist() for each in executor.run(sums, feeds)] == [[3, 0], [], [4]]
    back, totals = executor.run([documents.reversed(), sums.sum()], feeds)
    assert [[each.tolist() for each in document] for document in back] == [[[2, 1], []], [], [[4]]]
    assert totals.tolist() == [3, 0, 4]
    found = executor.run({"a": sums, "a.rows": sums.lengths}, feeds)
    assert (found["a"][0].tolist(), found["a.rows"].tolist()) == ([3, 0], [2, 0, 1])


def test_epochs_of_varied_lengths_compile_one_program_to_train_and_one_to_evaluate(monkeypatch):
    generator, emitted = np.random.default_rng(0), []
    compile_ = CpuBackend.compile
    monkeypatch.setattr(CpuBackend, "compile", lambda *a, **k: emitted.append(a[1].training) or compile_(*a, **k))
    words = ok.ragged_input("words", (), "int64")
    states, _ = ok.nn.GRU(4)(words.map(ok.nn.Embedding(10, 4)))
    batches = [
        {"words": [generator.integers(10, size=length) for length in generator.integers(3 * size, size=size)]}
        for size in generator.permutation(np.arange(1, 41))
    ]
    trainer = ok.Trainer((states.last() ** 2).mean(), ok.optim.Adam(), threads=1, progress=False)
    trainer.fit(batches[:30], 2, validation=batches[30:])
    trainer.evaluate(batches)
    assert emitted == [True, False]


def test_lengths_can_be_read_without_the_rows(backend):
    executor, documents = ok.Executor(backend), ok.ragged_input("documents", (2,), levels=2)
    feeds = {"documents": [[np.ones((3, 2)), []], []]}
    assert executor.run(documents.positions, feeds).tolist() == [0, 1, 2]
    assert executor.run(documents.outer.lengths, feeds).tolist() == [2, 0]
    with pytest.raises(FeedError, match="offsets"):
        executor.run(X.lengths, {"x.rows": np.ones((2, 3)), "x.offsets": [0, 3]})
