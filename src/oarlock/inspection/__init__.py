"""Looking inside a model: its layers, its gradients, its weights and its time."""

from oarlock.graph.node import made_by
from oarlock.inspection.drawing import to_dot
from oarlock.inspection.gradients import check_gradients, gradient
from oarlock.inspection.layers import summary
from oarlock.inspection.saved import describe_saved
from oarlock.inspection.table import Table
from oarlock.inspection.timing import Timers, profile
from oarlock.inspection.weights import load_weights, statistics

__all__ = [
    "Table",
    "Timers",
    "check_gradients",
    "describe_saved",
    "gradient",
    "load_weights",
    "made_by",
    "profile",
    "statistics",
    "summary",
    "to_dot",
]
