import itertools

import numpy as np

import oarlock as ok
from oarlock.graph import ops
from oarlock.passes import simplify
from oarlock.passes.convolutions import is_regular, unpaddings


def test_every_unpadding_gives_the_same_windows():
    x, given, deepest = ok.input("x", (9,)), np.arange(1.0, 10), 0
    for ahead, behind, cut, stride, dilation in itertools.product((0, 2), (0, 1, 3), (0, 1, 2), (1, 3), (1, 2)):
        inner, outer = ops.pad_axis(x[: 9 - cut], 0, ahead, behind), np.pad(given[: 9 - cut], (ahead, behind))
        (windows,) = simplify([ops.windows(inner, 0, [3], [stride], [dilation])])
        op, (source,) = windows.node.op, windows.node.inputs
        assert is_regular(op, source)

        def slide(padded):
            return np.lib.stride_tricks.sliding_window_view(padded, 2 * dilation + 1)[::stride, ::dilation].tolist()  # noqa: B023

        for each in unpaddings(op, source, 0):
            bare = ok.Executor("reference").run(each.source, {"x": given})
            assert slide(np.pad(bare, (*each.before, *each.after))) == slide(outer)
            if each.may_be_even(op, 0):
                assert slide(np.pad(bare, each.before)) == slide(outer)
        deepest += each.source.key == x.key
        assert cut or each.source.key == x.key
    assert 24 < deepest < 72  # Some cuts reach no window, and others do.
