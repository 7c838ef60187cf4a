"""An exported C library, built and called through ctypes."""

import ctypes
import subprocess
from functools import partial

import numpy as np

import oarlock as ok
from oarlock.graph.types import DTYPES, MAX_RANK
from wide_cases.harness import THREADS


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * MAX_RANK),
    )


class Library:
    def __init__(self, model, folder, data=None):
        ok.export(model, made := folder / "library", "c", data=data)
        sources = made / "model.c", made / "model_kernels.o"
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", *sources, "-pthread", "-lm", "-o", folder / "m.so"], check=True
        )
        self._library, self._inputs = ctypes.CDLL(folder / "m.so"), list(model.program.inputs)
        self._context, self._error, weights = ctypes.c_void_p(), ctypes.create_string_buffer(512), ctypes.c_void_p()
        self._outputs = (Tensor * len(model.program.outputs))()
        self._call("load_file", bytes(made / "model.weights"), 0, ctypes.byref(weights))
        self._call("create_context", weights, THREADS, ctypes.byref(self._context))

    def _call(self, name, *arguments):
        if getattr(self._library, f"model_{name}")(*arguments, self._error):
            raise RuntimeError(self._error.value.decode())

    def first_output(self):
        shape = self._outputs[0].shape[: self._outputs[0].rank]
        return np.ctypeslib.as_array(ctypes.cast(self._outputs[0].data, ctypes.POINTER(ctypes.c_float)), shape)

    def runner(self, feeds):
        """The caller keeps `feeds` alive."""
        tensors = [(x.ctypes.data, DTYPES.index(x.dtype.name), x.ndim, x.shape) for x in map(feeds.get, self._inputs)]
        inputs = (Tensor * len(tensors))(*tensors)
        self._call("run", self._context, inputs, self._outputs)
        return partial(self._library.model_run, self._context, inputs, self._outputs, None)

    def scorer(self, rows):
        """For rows of cells, as text."""
        flat = [cell.encode() for row in rows for cell in row]
        cells, inputs = (ctypes.c_char_p * len(flat))(*flat), (Tensor * len(self._inputs))()

        def score():
            self._call("encode", self._context, cells, ctypes.c_size_t(len(rows)), inputs)
            self._call("run", self._context, inputs, self._outputs)
            return self.first_output()

        return score
