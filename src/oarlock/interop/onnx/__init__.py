"""The ONNX format of `export`."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager, closing
from dataclasses import asdict
from pathlib import Path

from oarlock.data import SlotSchema
from oarlock.errors import ExportError
from oarlock.extras import install_command
from oarlock.interop.replay import Scorer
from oarlock.runtime.adapting import freeze
from oarlock.train import SavedModel

try:
    import onnx

    from oarlock.interop.onnx.files import as_source
    from oarlock.interop.onnx.running import Session
    from oarlock.interop.onnx.writer import write_program
except ModuleNotFoundError as error:
    raise ExportError(f"exporting to ONNX needs {error.name}; run: {install_command('onnx')}") from error


def write(model: SavedModel, path: Path, target: str | None) -> None:
    if target:
        raise ExportError("an ONNX file runs on any machine; leave out --target")
    write_program(*freeze(model.program, model.executor.scope), path, _described_features(model))
    try:
        onnx.checker.check_model(as_source(path), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"nothing was written: ONNX's checker refuses the export: {error}") from error


def scorer(path: Path, target: str | None) -> AbstractContextManager[Scorer]:
    return closing(Session(path))


def _described_features(model: SavedModel) -> dict[str, str]:
    if model.schema is None:
        return {}
    if isinstance(model.schema, SlotSchema):
        return {"oarlock.features": json.dumps({"slot_text": model.schema.to_json()})}
    return {"oarlock.features": json.dumps({"table": model.schema.to_json(), "layout": asdict(model.schema.layout)})}
