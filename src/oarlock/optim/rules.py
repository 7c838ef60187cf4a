"""The update rules. Names, formulas and defaults are PyTorch's, where it has the rule."""

from __future__ import annotations

from dataclasses import dataclass, field

from oarlock.graph import Parameter, Value, ops
from oarlock.optim.optimizer import Optimizer, Pace, shrunk
from oarlock.optim.schedules import Schedule
from oarlock.optim.settings import expect_range
from oarlock.optim.step import Step, filled


@dataclass(eq=False)
class SGD(Optimizer):
    """Gradient descent, with plain or Nesterov's momentum if asked."""

    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        expect_range(self.title, momentum=self.momentum)

    def moved(self, weight: Value, gradient: Value, pace: Pace, step: Step) -> Value:
        if momentum := _momentum(step.parameter, self.momentum):
            velocity = step.velocity(gradient, momentum)
            gradient = gradient + momentum * velocity if self.nesterov else velocity
        return weight - step.scalar(pace.rate) * gradient


@dataclass(eq=False)
class Adam(Optimizer):
    """Steps by the gradient's running mean over its running root mean square, both corrected for their bias."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        expect_range(self.title, eps=self.eps)
        for beta in self.betas:
            expect_range(self.title, below=1, betas=beta)

    def moved(self, weight: Value, gradient: Value, pace: Pace, step: Step) -> Value:
        mean = step.average("mean", gradient, self.betas[0])
        spread = self.spread(gradient, pace, step)
        return weight - step.scalar(pace.rate / filled(self.betas[0], pace.number)) * mean / spread

    def spread(self, gradient: Value, pace: Pace, step: Step) -> Value:
        """What the gradient's mean is divided by."""
        square = step.average("square", gradient * gradient, self.betas[1])
        return ops.sqrt(square) * step.scalar(1 / ops.sqrt(filled(self.betas[1], pace.number))) + self.eps


@dataclass(eq=False)
class AdamW(Adam):
    """`weight_decay` shrinks the weight directly. A parameter's `l2` still goes through the gradient."""

    weight_decay: float = field(default=0.01, kw_only=True)

    def l2_of(self, parameter: Parameter) -> float:
        return parameter.l2

    def moved(self, weight: Value, gradient: Value, pace: Pace, step: Step) -> Value:
        if decay := self.weight_decay * step.parameter.decay_scale:
            weight = weight * step.scalar(1 - pace.rate * decay)
        return super().moved(weight, gradient, pace, step)


@dataclass(eq=False)
class Adamax(Adam):
    """Adam, with a decaying maximum of the gradient's size in place of its root mean square."""

    learning_rate: float | Schedule = 2e-3

    def spread(self, gradient: Value, pace: Pace, step: Step) -> Value:
        peak = step.slot("peak")
        return step.write(peak, ops.maximum(self.betas[1] * step.read(peak), abs(gradient) + self.eps))


@dataclass(eq=False)
class Adagrad(Optimizer):
    """Divides each gradient by the root of the sum of its squares so far."""

    learning_rate: float | Schedule = 1e-2
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    def __post_init__(self) -> None:
        super().__post_init__()
        expect_range(self.title, initial_accumulator_value=self.initial_accumulator_value, eps=self.eps)

    def moved(self, weight: Value, gradient: Value, pace: Pace, step: Step) -> Value:
        _, norm = _norms(gradient, step, self.initial_accumulator_value)
        return weight - step.scalar(pace.rate) * gradient / (norm + self.eps)


@dataclass(eq=False)
class RMSprop(Optimizer):
    """Divides each gradient by its running root mean square, or if `centered` by its running deviation."""

    learning_rate: float | Schedule = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0
    centered: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        expect_range(self.title, eps=self.eps, momentum=self.momentum)
        expect_range(self.title, below=1, alpha=self.alpha)

    def moved(self, weight: Value, gradient: Value, pace: Pace, step: Step) -> Value:
        square = step.average("square", gradient * gradient, self.alpha)
        if self.centered:
            # Rounding can take the variance of a steady gradient below zero.
            square = ops.maximum(square - step.average("mean", gradient, self.alpha) ** 2, 0)
        change = gradient / (ops.sqrt(square) + self.eps)
        if momentum := _momentum(step.parameter, self.momentum):
            change = step.velocity(change, momentum)
        return weight - step.scalar(pace.rate) * change


@dataclass(eq=False)
class Adadelta(Optimizer):
    """Scales each gradient by the size of recent steps over that of recent gradients."""

    learning_rate: float | Schedule = 1.0
    rho: float = 0.9
    eps: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        expect_range(self.title, eps=self.eps)
        expect_range(self.title, below=1, rho=self.rho)

    def moved(self, weight: Value, gradient: Value, pace: Pace, step: Step) -> Value:
        square = step.average("square", gradient * gradient, self.rho)
        change = ops.sqrt((step.read(step.slot("change_square")) + self.eps) / (square + self.eps)) * gradient
        step.average("change_square", change * change, self.rho)
        return weight - step.scalar(pace.rate) * change


@dataclass(eq=False)
class FTRL(Optimizer):
    """FTRL-Proximal (McMahan et al., 2013), with `l1` as λ₁ and `weight_decay` as λ₂. Weights follow from the sums
    of all gradients, so they do not remember how they started.
    """

    learning_rate: float | Schedule = 0.1
    beta: float = 1.0
    initial_accumulator_value: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        expect_range(self.title, beta=self.beta, initial_accumulator_value=self.initial_accumulator_value)

    def penalized(self, weight: Value, gradient: Value, pace: Pace, step: Step) -> Value:
        return self.moved(weight, gradient, pace, step)

    def moved(self, weight: Value, gradient: Value, pace: Pace, step: Step) -> Value:
        # The paper's z is kept multiplied by −rate, so that a schedule may reach 0.
        rate, slot = step.scalar(pace.rate), step.slot("pull")
        old_norm, norm = _norms(gradient, step, self.initial_accumulator_value)
        pull = step.write(slot, step.read(slot) + (norm - old_norm) * weight - rate * gradient)
        stiffness = self.beta + norm + rate * self.l2_of(step.parameter)
        return ops.where(stiffness > 0, shrunk(pull, rate * (self.l1 + step.parameter.l1)) / stiffness, 0)


def _momentum(parameter: Parameter, usual: float) -> float:
    return usual if parameter.momentum is None else parameter.momentum


def _norms(gradient: Value, step: Step, start: float) -> tuple[Value, Value]:
    """The root of the sum of all squared gradients, before this step and after it."""
    slot = step.slot("square_sum", start)
    return ops.sqrt(step.read(slot)), ops.sqrt(step.write(slot, step.read(slot) + gradient * gradient))
