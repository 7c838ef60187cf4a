"""Runs an exported file in ONNX Runtime, under the model's own names and types."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

import onnxruntime

from oarlock.errors import ExportError
from oarlock.graph import Array
from oarlock.interop.onnx.files import as_source
from oarlock.interop.onnx.writer import PORTS, outer_dtype

_SILENT = 4


class Session:
    def __init__(self, path: Path, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _SILENT, threads
        try:
            self._session = onnxruntime.InferenceSession(as_source(path), options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no common class.
            raise ExportError(f"ONNX Runtime cannot load the export: {error}") from error
        self._outputs = json.loads(self._session.get_modelmeta().custom_metadata_map[PORTS])["outputs"]

    def __call__(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        names = (each.name for each in self._session.get_inputs())
        given = {name: feeds[name].astype(outer_dtype(feeds[name].dtype.name), copy=False) for name in names}
        try:
            arrays = self._session.run(None, given)
        except Exception as error:
            raise ExportError(f"ONNX Runtime cannot run the export: {error}") from error
        ports = zip(self._outputs.items(), arrays, strict=True)
        return {name: array.astype(port["dtype"], copy=False) for (name, port), array in ports}

    def close(self) -> None:
        """Lets go of the files, which Windows cannot rename while they are mapped."""
        del self._session
