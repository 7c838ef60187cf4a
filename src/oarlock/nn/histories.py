"""Layers that summarise a user's history, which is a ragged value of item vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.graph import Initializer, Ragged, Value, Variable, ops, ragged_scan
from oarlock.graph.node import refuse
from oarlock.nn import init
from oarlock.nn.activations import sigmoid, softmax, softplus
from oarlock.nn.cells import GRUCell
from oarlock.nn.checks import expect_count
from oarlock.nn.dense import MLP
from oarlock.nn.layer import Layer


class TargetAttention(Layer):
    """The sum of a history's steps, weighted by their relevance to a candidate (Zhou et al., 2018).

    A step h weighs MLP([h, c, h − c, h·c]) for the candidate c. With `softmax_scale` the weights are a softmax of that
    multiple of them. An empty history gives zeros.
    """

    def __init__(
        self,
        widths: Sequence[int] = (80, 40),
        activation: Callable[[Value], Value] = sigmoid,
        *,
        softmax_scale: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        expect_count(self.name, "the number of widths", len(widths))
        self.first_width = widths[0]
        self.activation = activation
        self.softmax_scale = softmax_scale
        with self.namespace():
            self.rest = MLP(
                [*widths[1:], 1], activation, weight_init=init.xavier_uniform(), bias_init=init.constant(0), name="rest"
            )

    def forward(self, history: Ragged, candidate: Value) -> Value:
        return history.with_rows(self.weights(history, candidate)[:, None] * history.rows).sum()

    def weights(self, history: Ragged, candidate: Value) -> Value:
        """One for each step."""
        steps, width = history.rows, self.fixed_size(candidate, -1)
        if candidate.ndim != 2 or steps.shape[1:] != (width,):
            refuse(f"{self.name}: wants steps and candidates of one width, got {steps.type}, {candidate.type}")
        weight = self.parameter("weight", (4 * width, self.first_width), init.xavier_uniform(), steps.dtype)
        bias = self.parameter("bias", (self.first_width,), init.constant(0), steps.dtype)
        of_step, of_candidate, of_difference, of_product = ops.split(weight, width, 0)
        # The first layer is linear, so the candidate's share is computed once a row and the difference never.
        hidden = (
            steps @ (of_step + of_difference)
            + (steps * history.expand(candidate)) @ of_product
            + history.expand(candidate @ (of_candidate - of_difference) + bias)
        )
        weights = self.rest(self.activation(hidden))[:, 0]
        if self.softmax_scale is not None:
            weights = history.with_rows(weights * self.softmax_scale).softmax().rows
        return weights


class AUGRU(Layer):
    """The last state of a GRU whose update gate is scaled by a weight for each step (Zhou et al., 2019).

    A step of weight 0 leaves the state as it is, and one of weight 1 is a plain GRU's. An empty history gives zeros.
    """

    def __init__(self, width: int, *, name: str | None = None) -> None:
        super().__init__(name)
        with self.namespace():
            self.cell = GRUCell(width, name="cell")

    def forward(self, history: Ragged, weights: Value) -> Value:
        if not isinstance(history, Ragged) or weights.shape != history.owners.shape:
            refuse(f"{self.name}: wants a ragged value and one weight for each of its steps, got {weights.type}")

        def step(h: Value, item: list[Value]) -> tuple[Value, None]:
            x, weight = item
            return h + weight[:, None] * (self.cell(x, [h])[0] - h), None

        (first,) = self.cell.zeros(history.count, history.rows.dtype)
        last: Value = ragged_scan(step, first, [history, history.with_rows(weights)])[0]
        return last


def next_step_loss(states: Ragged, steps: Value, negatives: Value) -> Value:
    """Each history's sum of log losses for telling a step's vector from a negative, by the state before that step.

    The logits are products with the state. `steps` and `negatives` have a row for each of `states`.
    """
    if not isinstance(states, Ragged) or states.rows.ndim != 2 or {steps.type, negatives.type} != {states.rows.type}:
        refuse(f"next_step_loss: wants ragged states, and rows of their type, got {steps.type}, {negatives.type}")
    before = states.shifted(1).rows
    losses = softplus(-(before * steps).sum(1)) + softplus((before * negatives).sum(1))
    return states.with_rows(ops.where(states.is_first, 0, losses)).sum()


class InterestCapsules(Layer):
    """Clusters a history into (batch, `interests`, `width`) by dynamic routing (Li et al., 2019).

    Each step is shared out among the interests, starting from fixed random logits for its place; those past
    `max_length` have the last place's. Gradients pass through the last round only. With `normalize_steps` the earlier
    rounds share each interest out among the steps instead. An empty history gives zeros.
    """

    def __init__(
        self,
        interests: int,
        width: int,
        max_length: int,
        rounds: int = 3,
        *,
        normalize_steps: bool = False,
        routing_std: float = 1.0,
        weight_init: Initializer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        for option, count in (("interests", interests), ("max_length", max_length), ("rounds", rounds)):
            expect_count(self.name, option, count)
        self.width = width
        self.rounds = rounds
        self.normalize_steps = normalize_steps
        self.weight_init = weight_init or init.normal()
        self.start = Variable(f"{self.name}.routing_logits", (max_length, interests), init.normal(routing_std))

    def forward(self, history: Ragged) -> Value:
        shape = (self.fixed_size(history.rows, -1), self.width)
        steps = history.rows @ self.parameter("weight", shape, self.weight_init, history.rows.dtype)
        fixed = ops.stop_gradient(steps)

        def capsules(shares: Value, steps: Value) -> Value:
            return _squashed(history.with_rows(shares[..., None] * steps[:, None]).sum())

        logits = self.start[ops.minimum(history.positions, self.fixed_size(self.start, 0) - 1)].astype(steps.dtype)
        for _ in range(self.rounds - 1):
            shares = history.with_rows(logits).softmax().rows if self.normalize_steps else softmax(logits)
            logits += (history.expand(capsules(shares, fixed)) * fixed[:, None]).sum(-1)
        return capsules(softmax(logits), steps)


def label_aware_attention(interests: Value, item: Value, power: float = 1.0) -> Value:
    """(batch, width): the interests, weighted by a softmax of their products with `item` raised to `power`."""
    weights = softmax((interests * item[:, None]).sum(-1) ** power)
    return (weights[..., None] * interests).sum(1)


def _squashed(x: Value) -> Value:
    squares = (x * x).sum(-1, keepdims=True)
    return x * (squares / (1 + squares) / ops.sqrt(squares + 1e-8))
