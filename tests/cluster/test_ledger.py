import numpy as np
import pytest

from oarlock.cluster.ledger import Ledger
from oarlock.errors import ClusterError, DataError, IdError

LOST = RuntimeError("lost")


def stream(count):
    return ({"x": np.array([number])} for number in range(1, count + 1))


def numbers(tasks):
    return [task.number for task in tasks]


def work(ledger, poison=(), luck=lambda: False):
    """The batches that get done, where a piece dies at a poisoned batch, or by bad luck at any."""
    done, said = [], []
    while True:
        while ledger.deal():
            pass
        if not ledger.out:
            return done, said
        if dies := [number for number in numbers(ledger.out[0]) if number in poison or luck()]:
            said += filter(None, [ledger.fail(None, LOST)])
            done += numbers(ledger.recall(dies[0] - 1))
        else:
            done += numbers(ledger.finish(0.001))


@pytest.mark.parametrize("seed", range(5))
def test_every_batch_is_done_once_and_in_order_whatever_dies(seed):
    generator = np.random.default_rng(seed)
    assert work(Ledger(stream(500)), luck=lambda: generator.random() < 0.01) == (list(range(1, 501)), [])


def test_pieces_grow_to_a_third_of_a_second_and_two_are_out():
    ledger, sizes = Ledger(stream(1000)), []
    for _ in range(6):
        sizes.append(len(ledger.deal()))
        ledger.finish(0.01 * sizes[-1])
    assert sizes[:3] == [1, 4, 16]
    assert set(sizes[3:]) <= {29, 30}
    assert [len(ledger.deal(most=5)), len(ledger.deal(most=5)), len(ledger.deal())] == [5, 5, 0]


def test_a_batch_that_always_fails_is_named_or_skipped():
    with pytest.raises(ClusterError, match="batch 37 failed 3 times: lost"):
        work(Ledger(stream(100)), {37})
    done, said = work(Ledger(stream(100), skip_failing=True), {37, 38})
    assert done == [*range(1, 37), *range(39, 101)]
    assert said == [f"Skipping batch {number} failed 3 times: lost" for number in (37, 38)]


def test_a_mistake_is_not_tried_again():
    ledger = Ledger(stream(9))
    ledger.deal(least=5)
    with pytest.raises(IdError, match="batch 3: too large"):
        ledger.fail(3, IdError("too large"))


def test_failures_without_progress_end_the_job():
    ledger = Ledger(stream(9))
    for _ in range(9):
        ledger.fail(None, LOST)
    with pytest.raises(ClusterError, match="failed 10 times without getting any further"):
        ledger.fail(None, LOST)


def test_the_datas_error_comes_after_the_batches_before_it():
    def damaged():
        yield from stream(3)
        raise DataError("truncated")

    ledger = Ledger(damaged())
    assert numbers(ledger.deal(least=9)) == [1, 2, 3]
    assert not ledger.deal()
    ledger.finish(1)
    with pytest.raises(DataError, match="truncated"):
        ledger.deal()


def test_a_source_may_fill_the_same_array_again():
    def refilled(array):
        for array[0] in range(3):
            yield {"x": array}

    assert [task.batch["x"][0] for task in Ledger(refilled(np.zeros(1))).deal(least=3)] == [0, 1, 2]
