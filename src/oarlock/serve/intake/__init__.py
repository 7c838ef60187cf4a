"""From a request's rows to a model's feeds, for each kind of saved model."""

from oarlock.data import SlotSchema
from oarlock.serve.intake.base import Intake
from oarlock.serve.intake.slots import SlotIntake
from oarlock.serve.intake.tables import TableIntake
from oarlock.serve.intake.tensors import TensorIntake
from oarlock.train import SavedModel

__all__ = ["Intake", "intake_for"]


def intake_for(model: SavedModel) -> Intake:
    if model.schema is None:
        return TensorIntake(model)
    return SlotIntake(model, model.schema) if isinstance(model.schema, SlotSchema) else TableIntake(model.schema)
