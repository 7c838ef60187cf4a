"""What the op table leaves open: padded sizes, and which library calls a step becomes."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import oarlock as ok
from oarlock import nn
from oarlock.backends.torch.step import Step, Work
from oarlock.backends.torch.tensors import torch_dtype
from oarlock.errors import IdError
from oarlock.graph import ops
from oarlock.passes.precision import mix_precision
from tests.backends.torch import models

X, COUNT = ok.input("x", ("batch", 4)), ok.input("count", (), "int64")
KEPT = ops.require_finite(ops.head(X, COUNT), "x")
IDS = (KEPT[:, 0] * 3).astype("int64")

PADDED = {
    "sums": [KEPT.sum(0), KEPT.max(0), KEPT.min(), KEPT.T @ KEPT, (KEPT @ KEPT.T).sum(1), ops.cumsum(KEPT, 0)],
    "reshapes": [KEPT.flatten(), KEPT.T.flatten(), KEPT.reshape(2, -1), (KEPT @ KEPT.T).flatten(), IDS.reshape(1, -1)],
    "slices": [
        KEPT[::-1],
        ops.concat([KEPT, X, KEPT]),
        ops.concat([X, KEPT]),
        X[KEPT.shape[0] :],
        ops.nonzero(IDS > 0),
    ],
    "ids": [
        X.T[IDS],
        ops.segment_sum(KEPT, IDS, 4),
        ops.segment_max(KEPT, IDS, 4),
        ops.put(ops.full((4, 4), 7), IDS, KEPT),
    ],
    "order": [*ops.unique((KEPT.T * 3).astype("int64")), ops.sort(KEPT, 0), ops.argsort(IDS, descending=True)],
    "windows": ok.gradients((ops.windows(ops.pad_axis(KEPT, 0, 1, 1), 0, [2]) ** 2).sum(), [KEPT]),
    "branch": [ok.cond(COUNT > 1, lambda: X[COUNT - 2] + KEPT.sum(0), lambda: ops.full((4,), 1))],
}


@pytest.mark.torch_backend
@pytest.mark.parametrize("name", PADDED)
def test_padding_never_shows(name, torch_backend):
    executor, reference = ok.Executor(torch_backend), ok.Executor("reference")
    for count in (3, 0, 5, 1, 2):
        feeds = {"x": np.random.default_rng(count).random((5, 4)), "count": count}
        feeds["x"][count:] = np.nan, np.inf, -1e30, 9
        for found, expected in zip(*(each.run(PADDED[name], feeds) for each in (executor, reference)), strict=True):
            np.testing.assert_allclose(found, expected, 1e-5, strict=True)


@pytest.mark.torch_backend
@pytest.mark.parametrize("ids", [[2, 0, 2, 2], [1, 1, 1, 1], [3, 2, 1, 0]])
def test_a_sum_by_constant_ids_keeps_each_row_to_its_own_segment(torch_backend, ids):
    x = np.array([[np.inf, 2, 4, 8], [1, 2, np.nan, 8]], "float32")
    expected = np.stack([x[:, np.equal(ids, segment)].sum(1) for segment in range(4)], 1)
    found = ok.Executor(torch_backend).run(ops.segment_sum(X, np.array(ids), 4, axis=1), {"x": x})
    np.testing.assert_array_equal(found, expected)


@pytest.mark.torch_backend
def test_an_id_in_the_padding_of_a_table_is_outside_it(torch_backend):
    with pytest.raises(IdError, match="the id 3 is outside a table of 2 rows"):
        ok.Executor(torch_backend).run(KEPT[[3]], {"x": np.ones((5, 4)), "count": 2})


@pytest.mark.torch_backend
def test_updates_in_place_read_the_state_as_the_step_found_it(torch_backend):
    a, b, c, d = (ok.Variable(name, (40, 40), nn.init.normal()) for name in "abcd")
    ids = ok.input("ids", ("batch",), "int64")
    updates = {a: b, b: a.T, c: c.T + c[::-1], d: ops.put(d, ids, d[39 - ids] + a[ids])}
    executors = ok.Executor(torch_backend), ok.Executor("reference")
    for _ in range(2):
        found, expected = (
            each.run(ok.Program({"row": d[0], "whole": c}, updates), {"ids": [0, 39, 5, 0, 34]}) | dict(each.scope)
            for each in executors
        )
        np.testing.assert_equal(found, expected)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.made.append((op.overloadpacket.__name__, args, result := op(*args, **kwargs or {})))
        return result

    def of(self, *names):
        return [(args, result) for name, args, result in self.made if name in names]


def calls_without_data(program):
    """On the meta device nothing can be read back, and a tensor that is made on the CPU by mistake is refused."""
    work, place = Work.of(program), torch.device("meta")

    def empty(x):
        return torch.empty([size if isinstance(size, int) else 32 for size in x.shape], device=place).to(
            torch_dtype(x.dtype)
        )

    step = Step(work, {name: empty(x) for name, x in work.variables.items()}, place)
    feeds = list(map(empty, work.inputs.values()))
    with Calls() as calls:
        step(step.frame({"batch": 32}), feeds, step.state, step.latch)
    assert all(result.is_meta for _, _, result in calls.made if isinstance(result, torch.Tensor))
    return calls


def test_convolutions_and_pooling_are_library_calls_with_channels_last():
    program = models.trainer(models.images).step_program
    for precision, dtype in ((program, torch.float32), (mix_precision(program, "bfloat16"), torch.bfloat16)):
        calls = calls_without_data(precision)
        names = Counter(name for name, *_ in calls.made)
        assert (names["convolution_backward"], names["max_pool2d_with_indices_backward"], names["unfold"]) == (2, 1, 0)
        for (x, weight, *_), _ in calls.of("convolution", "convolution_backward"):
            assert x.dtype == weight.dtype == dtype
            assert all(each.is_contiguous(memory_format=torch.channels_last) for each in (x, weight))
        assert [args[4] for args, _ in calls.of("convolution")[:2]] == [[1, 1]] * 2  # cuDNN does the padding.


def test_a_product_of_halves_is_one_call_that_gives_float32():
    program = ok.Program({"y": nn.Linear(64)(ok.input("x", ("batch", 32)))})
    (((a, b, *_), result),) = calls_without_data(mix_precision(program, "bfloat16")).of("mm", "bmm")
    assert (a.dtype, b.dtype, result.dtype) == (torch.bfloat16, torch.bfloat16, torch.float32)


def test_a_table_is_changed_in_place_and_never_copied():
    calls = calls_without_data(models.trainer(models.clicks).step_program)
    whole = [name for name, _, result in calls.made if getattr(result, "shape", None) == (models.ROWS, 8)]
    assert whole == ["index_copy_"] * 3


def test_a_variance_is_found_in_one_pass():
    assert len(calls_without_data(models.trainer(models.images).step_program).of("var_mean")) == 1


@pytest.mark.torch_backend
@pytest.mark.parametrize("scale", [1, 0.5])
def test_squares_about_a_large_mean_keep_their_digits(torch_backend, scale):
    x = np.random.default_rng(0).normal(1000, 1, (300, 4)).astype("float32")
    found = ok.Executor(torch_backend).run(((X - X.mean(0) * scale) ** 2).sum(0), {"x": x})
    np.testing.assert_allclose(found, ((x - x.mean(0, "float64") * scale) ** 2).sum(0), 1e-4)
