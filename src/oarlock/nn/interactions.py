"""Layers that cross the fields of a row, each field being an embedding: inputs are (batch, fields, width)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from oarlock.graph import Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.sizes import resolve
from oarlock.nn import init
from oarlock.nn.layer import Layer
from oarlock.nn.quartic import Quartic

_FEWEST_FIELDS, _MOST_FIELDS = 7, 50  # For the quartic form, whose table of places grows with the fourth power.
_MERGING_COST = 100  # Of adding a term to its monomial's coefficient, in multiply-adds.


def _expect_fields(title: str, fields: Value) -> None:
    if fields.ndim != 3:
        refuse(f"{title}: wants (batch, fields, width), got {fields.type}")


def factorization_machine(fields: Value) -> Value:
    """The sum of the dot products of all pairs of fields."""
    _expect_fields("factorization_machine", fields)
    return 0.5 * (fields.sum(1) ** 2 - (fields**2).sum(1)).sum(1)


class CIN(Layer):
    """xDeepFM's compressed interaction network (Lian et al., 2018), read out to one number a row.

    At each embedding position, layer l gives h'[k] = Σ W[m, j, k]·x[m]·h[j], and the result is Σ r·h' over all
    layers and positions, plus a bias. Without an `activation` the top two layers are folded into the readout:
    the same function of the same weights, for about a tenth of the arithmetic. Three layers make a polynomial of
    degree four, which takes still less for each row and more for each step; `usual_batch` says whether that pays.
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: Callable[[Value], Value] | None = None,
        *,
        l2: float = 0.0,
        usual_batch: int = 512,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        if not widths:
            refuse(f"{self.name}: wants at least one layer")
        self.widths = list(widths)
        self.activation = activation
        self.l2 = l2
        self.usual_batch = usual_batch

    def forward(self, fields: Value) -> Value:
        _expect_fields(self.name, fields)
        count, dtype = self.fixed_size(fields, 1), fields.dtype
        weights = [
            self.parameter(f"weight_{place}", (count, below, width), init.fan_in_normal(), dtype, l2=self.l2)
            for place, (below, width) in enumerate(zip([count, *self.widths], self.widths, strict=False))
        ]
        total = sum(self.widths)
        readout = self.parameter("readout", (total,), init.normal(0.1 / total**0.5), dtype, l2=self.l2)
        readouts = [readout[end - width : end] for width, end in zip(self.widths, np.cumsum(self.widths), strict=True)]

        x = fields.transpose(1, 0, 2).flatten(1)  # One column for each row and embedding position.
        if self.activation:
            terms = _read_out(_layers(x, weights, self.activation), readouts)
        else:
            terms = _folded(x, weights, readouts)
            if len(weights) == 3 and _quartic_pays(count, self.widths[0], math.inf):
                scoring = _as_quartic(x, weights, readouts)
                pays = _quartic_pays(count, self.widths[0], self.usual_batch * self.fixed_size(fields, 2))
                terms = [scoring if pays else ops.by_mode(terms[0], scoring)]
        by_row = sum(terms[1:], terms[0]).reshape(fields.shape[0], fields.shape[2]).sum(1)
        return by_row + self.parameter("bias", (), init.constant(0), dtype)


def _by_pairs(forms: Value) -> Value:
    """From (m, n, k) to the coefficients of the products with m ≤ n alone."""
    count = resolve(forms.shape[0], {})
    m, n = np.triu_indices(count)
    flat = forms.reshape(count * count, -1)
    return (flat[m * count + n] + flat[n * count + m]) * np.where(m == n, 0.5, 1)[:, None]


def _quadratic(x: Value, forms: Value) -> Value:
    """Σ forms[m, n, k]·x[m]·x[n]."""
    m, n = np.triu_indices(resolve(x.shape[0], {}))
    return ops.einsum("pk,pr->kr", _by_pairs(forms), x[m] * x[n])


def _quartic_pays(count: int, width: int, columns: float) -> bool:
    """By the multiply-adds for each of a step's `columns`."""
    if not _FEWEST_FIELDS <= count <= _MOST_FIELDS:
        return False
    quartic = Quartic(count + 1)
    pairs = quartic.pairs.shape[1]
    return bool(quartic.coefficients + pairs * pairs * (width + _MERGING_COST) / columns < 0.9 * 2 * width * pairs)


def _as_quartic(x: Value, weights: Sequence[Value], readouts: Sequence[Value]) -> Value:
    """What `_folded` gives for three layers. A first variable that is always 1 carries the terms of lower degree."""
    linear, forms = _top_two(weights, readouts)
    hidden = ops.pad_axis(_by_pairs(weights[0]), 0, resolve(x.shape[0], {}) + 1, 0)
    factor = ops.concat([readouts[0][None], linear, _by_pairs(forms)], 0)
    variables = ops.concat([ops.full((1, x.shape[1]), 1, x.dtype), x], 0)
    return Quartic(resolve(variables.shape[0], {}))(variables, hidden, factor)


def _top_two(weights: Sequence[Value], readouts: Sequence[Value]) -> tuple[Value, Value]:
    """The coefficients of x[m], and of x[n]·x[m], in the u of `_folded`."""
    top, linear = (ops.einsum("mjk,k->mj", weights[place], readouts[place]) for place in (-1, -2))
    return linear, ops.einsum("nk,mjk->nmj", top, weights[-2])


def _layers(x: Value, weights: Sequence[Value], activation: Callable[[Value], Value] = lambda h: h) -> list[Value]:
    hidden = [activation(_quadratic(x, weights[0]))]
    for weight in weights[1:]:
        hidden.append(activation(ops.einsum("mjk,mjr->kr", weight, x[:, None] * hidden[-1])))
    return hidden


def _read_out(hidden: Sequence[Value], readouts: Sequence[Value]) -> list[Value]:
    return [readout @ h for h, readout in zip(hidden, readouts, strict=False)]


def _folded(x: Value, weights: Sequence[Value], readouts: Sequence[Value]) -> list[Value]:
    """What the top two layers add to the result is u·h, where h is their input and u is quadratic in x."""
    if len(weights) == 1:
        return [(x * ops.einsum("mj,mr->jr", ops.einsum("mjk,k->mj", weights[0], readouts[0]), x)).sum(0)]
    slopes, forms = _top_two(weights, readouts)
    linear = ops.einsum("mj,mr->jr", slopes, x)
    if len(weights) == 2:
        return [(x * (_quadratic(x, forms) + linear)).sum(0)]
    if len(weights) == 3:  # h is quadratic too, so one product gives both.
        both, width = _quadratic(x, ops.concat([weights[0], forms], 2)), forms.shape[2]
        hidden, quadratic = [both[:width]], both[width:]
    else:
        hidden, quadratic = _layers(x, weights[:-2]), _quadratic(x, forms)
    return [*_read_out(hidden[:-1], readouts), (hidden[-1] * (quadratic + linear + readouts[-3][:, None])).sum(0)]
