"""Losses. Each gives one number for each sample, so that it can be weighted; train on its mean."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.graph import Array, Value, ops
from oarlock.graph.node import refuse
from oarlock.graph.ops.elementwise import as_value
from oarlock.graph.types import FLOATS
from oarlock.nn.activations import log_softmax, softplus
from oarlock.nn.checks import expect_floats, expect_labels


def _matching(title: str, predictions: Value, targets: Value) -> Value:
    """Broadcasting (n, 1) against (n,) would silently compare every pair, so the shapes must be equal."""
    if predictions.shape != targets.shape:
        refuse(f"{title}: wants predictions and targets of one shape, got {predictions.type}, {targets.type}")
    expect_floats(title, predictions)
    return targets.astype(predictions.dtype)


def squared_error(predictions: Value, targets: Value) -> Value:
    """(prediction − target)² for each element. The two must have one shape."""
    return (predictions - _matching("squared_error", predictions, targets)) ** 2


def binary_cross_entropy(probabilities: Value, labels: Value, epsilon: float = 1e-7) -> Value:
    """−y·log(p + ε) − (1 − y)·log(1 − p + ε)."""
    y = _matching("binary_cross_entropy", probabilities, labels)
    return -y * ops.log(probabilities + epsilon) - (1 - y) * ops.log(1 - probabilities + epsilon)


def binary_cross_entropy_with_logits(logits: Value, labels: Value) -> Value:
    """The log loss of sigmoid(logits) for each label, finite for logits of any size."""
    return softplus(logits) - _matching("binary_cross_entropy_with_logits", logits, labels) * logits


def cross_entropy(
    logits: Value,
    labels: Value,
    weight: Value | Array | Sequence[float] | None = None,
    *,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
) -> Value:
    """−log softmax(logits)[label], with the classes on the last axis. A label outside them raises IdError.

    Float labels of the logits' shape are each class's probability. `weight` scales each class's term, `label_smoothing`
    mixes that share of the uniform distribution into the labels, and the label `ignore_index` costs 0.
    """
    title = "cross_entropy"
    if not 0 <= label_smoothing <= 1:
        refuse(f"{title}: wants label_smoothing from 0 to 1, got {label_smoothing}")
    soft = labels.dtype in FLOATS and labels.shape == logits.shape != ()
    if not soft:
        expect_labels(title, logits, labels)
    if ignore_index is not None:
        if soft:
            refuse(f"{title}: ignore_index is for integer labels, got {labels.type}")
        ignored = labels.astype("int64") == ignore_index
        losses = cross_entropy(logits, ops.where(ignored, 0, labels), weight, label_smoothing=label_smoothing)
        return ops.where(ignored, 0, losses)

    terms = log_softmax(logits)
    if weight is not None:
        scales = as_value(weight if isinstance(weight, Value) else np.asarray(weight), terms.dtype)
        if scales.shape != logits.shape[-1:]:
            refuse(f"{title}: wants one weight for each class, got {logits.type}, {scales.type}")
        terms = terms * scales
    if soft:  # A class that is masked with −∞, and has no probability, costs nothing.
        chosen = ops.where((labels == 0) & (logits == -np.inf), 0, terms) * labels.astype(terms.dtype)
    else:
        chosen = ops.where(ops.one_hot(labels, logits.shape[-1], "bool"), terms, 0)
    if not label_smoothing:
        return -chosen.sum(-1)
    return -((1 - label_smoothing) * chosen.sum(-1) + label_smoothing * terms.mean(-1))


def self_normalizing_cross_entropy(logits: Value, labels: Value, alpha: float = 0.1) -> Value:
    """`cross_entropy` + α·log²Z, where Z = Σ exp(logits), so that inference can skip Z (Devlin et al., 2014)."""
    return cross_entropy(logits, labels) + alpha * ops.logsumexp(logits, -1) ** 2


def _huber(title: str, predictions: Value, targets: Value, delta: float) -> Value:
    if not delta > 0:
        refuse(f"{title}: wants a positive threshold, got {delta}")
    size = abs(predictions - _matching(title, predictions, targets))
    bounded = ops.minimum(size, delta)
    return bounded * (size - 0.5 * bounded)


def huber_loss(predictions: Value, targets: Value, delta: float = 1.0) -> Value:
    """d² / 2 for a difference d up to δ, and δ·(|d| − δ / 2) beyond."""
    return _huber("huber_loss", predictions, targets, delta)


def smooth_l1_loss(predictions: Value, targets: Value, beta: float = 1.0) -> Value:
    """`huber_loss` over its threshold β, so that the slope ends at 1. With β = 0 it is |d|."""
    if beta == 0:
        return abs(predictions - _matching("smooth_l1_loss", predictions, targets))
    return _huber("smooth_l1_loss", predictions, targets, beta) / beta


def modified_huber_loss(scores: Value, labels: Value) -> Value:
    """For labels 0 and 1, with m = (2·label − 1)·score: −4m below −1, (1 − m)² below 1, and then 0."""
    margin = (2 * _matching("modified_huber_loss", scores, labels) - 1) * scores
    return ops.where(margin < -1, -4 * margin, ops.maximum(1 - margin, 0) ** 2)


def ranknet_loss(left: Value, right: Value, labels: Value) -> Value:
    """The label is the probability that `left` should score above `right`: 1, 0, or ½ for a tie."""
    lead = left - _matching("ranknet_loss", left, right)
    return binary_cross_entropy_with_logits(lead, _matching("ranknet_loss", left, labels))
