"""A model as data: typed values, the ops that make them, and programs."""

from oarlock.graph import ops
from oarlock.graph.naming import namespace
from oarlock.graph.ops.indexing import Rows
from oarlock.graph.ops.sources import Initializer, Parameter, Variable
from oarlock.graph.program import Program, parameters
from oarlock.graph.ragged import Ragged, ragged_input
from oarlock.graph.ragged_scan import ragged_scan
from oarlock.graph.serialization import from_json, to_json
from oarlock.graph.signature import Signature
from oarlock.graph.types import Array, Type
from oarlock.graph.value import Value

__all__ = [
    "Array",
    "Initializer",
    "Parameter",
    "Program",
    "Ragged",
    "Rows",
    "Signature",
    "Type",
    "Value",
    "Variable",
    "from_json",
    "namespace",
    "ops",
    "parameters",
    "ragged_input",
    "ragged_scan",
    "to_json",
]
