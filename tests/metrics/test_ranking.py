import numpy as np
import pytest

import oarlock as ok
from oarlock import metrics
from oarlock.metrics.ordering import by_group, by_score


def expected(scores, grades, k):
    """NDCG, recall and MRR of one list, by Python's stable sort."""
    ranked = sorted(zip(scores, grades, strict=True), key=lambda it: (0, 0) if np.isnan(it[0]) else (1, -it[0]))
    top = [grade for _, grade in ranked][:k]
    found, best = (
        sum((2**it - 1) / np.log2(at + 2) for at, it in enumerate(each)) for each in (top, sorted(grades)[::-1][:k])
    )
    ranks = np.flatnonzero(top)
    return found / best, len(ranks) / np.count_nonzero(grades), 1 / (ranks[0] + 1) if len(ranks) else 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("k", [1, 7, None])
def test_lists_of_any_length_rank_as_a_stable_sort_does(k, dtype):
    random, lengths = np.random.default_rng(0), [0, 1, 1, 2, 15, 16, 17, 33, 300, 900]
    values = [np.nan, -np.inf, np.inf, 0.0, -0.0, *random.normal(size=20)]
    scores, grades = (
        [random.choice(values, n).astype(dtype) for n in lengths],
        [random.integers(0, 3, n) for n in lengths],
    )
    both = ok.ragged_input("both", (2,), dtype)
    lists = [both.with_rows(both.rows[:, each]) for each in (0, 1)]
    feeds = {"both": [np.stack(each, 1) for each in zip(scores, grades, strict=True)]}
    means = np.mean([expected(*each, k) for each in zip(scores, grades, strict=True) if each[1].any()], 0)
    for kind, mean in zip((metrics.NDCG, metrics.RecallAtK, metrics.MRR), means, strict=True):
        metric = kind(*lists, k)
        (tally := metric.tally()).add(*ok.Executor("reference").run(metric.inputs, feeds))
        assert tally.result() == pytest.approx(mean)


@pytest.mark.parametrize("count", [0, 5, 5000])
def test_orders_agree_with_numpy(count):
    random = np.random.default_rng(0)
    scores = random.choice([-np.inf, np.inf, 0.0, -0.0, *random.normal(size=99)], count).astype(np.float32)
    np.testing.assert_array_equal(scores[by_score(scores)], np.sort(scores))
    small = random.integers(-9, 9, count)
    for keys in small, small.astype(np.int8), small << 59, small.astype(str), scores:
        np.testing.assert_array_equal(by_group(keys), keys.argsort(kind="stable"))
