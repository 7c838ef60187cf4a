"""What workers and servers have in common."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import ray

from oarlock.cluster.session import Environment, set_environment
from oarlock.graph.types import known_to_numpy


class Halted(Exception):
    """This process cannot go on, because of something that happened to another."""


class Identity(NamedTuple):
    machine: str
    process: int


class Actor:
    def __init__(self, environment: Environment) -> None:
        set_environment(environment)
        known_to_numpy("bfloat16")  # Types arrive here by name, or unpickled.
        self._parts: dict[bool, Any] = {}
        """Its part in training, under True, and in scoring."""

    def identify(self) -> Identity:
        return Identity(ray.get_runtime_context().get_node_id(), os.getpid())

    def call(self, training: bool, method: str, *arguments: Any) -> Any:
        if training not in self._parts:
            raise Halted("it has been restarted")
        return getattr(self._parts[training], method)(*arguments)


def cause_of(error: Exception) -> Exception:
    """Without the wrapping that each call through Ray adds."""
    while isinstance(error, ray.exceptions.RayTaskError) and isinstance(error.cause, Exception):
        error = error.cause
    return error
