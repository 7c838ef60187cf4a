"""MXNet's operators that rearrange or reduce a tensor."""

from __future__ import annotations

from collections import deque

from oarlock.graph import Value, ops
from oarlock.graph.sizes import Size
from oarlock.interop.mxnet.call import Call

_KEEP, _KEEP_REST, _MERGE, _SPLIT = 0, -2, -3, -4


def reshape(call: Call) -> Value:
    x, codes, backwards = call.x, call.integers("shape", ()), call.flag("reverse", False)
    target, keep_batch = call.integers("target_shape", ()), call.flag("keep_highest", False)
    if not codes:
        sizes: list[Size] = [size or -1 for size in target]
        return x.reshape([x.shape[0], *sizes[1:]] if keep_batch else sizes)
    order = slice(None, None, -1 if backwards else 1)
    wanted, given, sizes = deque(codes[order]), deque(x.shape[order]), []
    while wanted:
        code = wanted.popleft()
        if code == _KEEP:
            sizes.append(given.popleft())
        elif code == _KEEP_REST:
            sizes.extend(given)
            given.clear()
        elif code == _MERGE:
            sizes.append(given.popleft() * given.popleft())
        elif code == _SPLIT:
            sizes.extend(ops.full((given.popleft(),), 0).reshape(wanted.popleft(), wanted.popleft()).shape)
        else:
            sizes.append(code)
            if given:
                given.popleft()
    return x.reshape(sizes[order])


def transpose(call: Call) -> Value:
    return ops.transpose(call.x, call.integers("axes", tuple(reversed(range(call.x.ndim)))))


def swap_axes(call: Call) -> Value:
    axes, first, second = list(range(call.x.ndim)), call.integer("dim1", 0), call.integer("dim2", 0)
    axes[first], axes[second] = axes[second], axes[first]
    return ops.transpose(call.x, axes)


def split(call: Call) -> list[Value]:
    x, count = call.x, call.integer("num_outputs")
    axis, squeeze = call.integer("axis", 1), call.flag("squeeze_axis", False)
    if not isinstance(size := x.shape[axis], int) or count < 1 or size % count:
        raise call.lacks("num_outputs")
    if squeeze and size != count:
        raise call.lacks("squeeze_axis")
    length = size // count
    return [_along(x, axis, start if squeeze else slice(start, start + length)) for start in range(0, size, length)]


def slice_axis(call: Call) -> Value:
    end = call.integer("end", 0)  # Early versions wrote 0 for None.
    return _along(call.x, call.integer("axis"), slice(call.integer("begin"), end or None))


def pad(call: Call) -> Value:
    call.choice("mode", "constant")
    x, widths, fill = call.x, call.integers("pad_width"), call.number("constant_value", 0)
    if len(widths) != 2 * x.ndim or min(widths) < 0:
        raise call.lacks("pad_width")
    for axis in range(x.ndim):
        x = ops.pad_axis(x, axis, widths[2 * axis], widths[2 * axis + 1], fill)
    return x


def reduce(call: Call) -> Value:
    x, named, others = call.x, call.integers("axis", ()), call.flag("exclude", False)
    if call.node.early and named == (-1,):  # It then meant every axis.
        named = ()
    chosen = {range(x.ndim)[axis] for axis in named}
    axes = [axis for axis in range(x.ndim) if not named or (axis in chosen) != others]
    reduction = {"sum": x.sum, "mean": x.mean, "max": x.max, "min": x.min}[call.node.op]
    return reduction(axes, keepdims=call.flag("keepdims", False))


def _along(x: Value, axis: int, index: int | slice) -> Value:
    return x[(*[slice(None)] * range(x.ndim)[axis], index)]
