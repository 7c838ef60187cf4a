"""Builds C programs around an export, and runs them: ARM's under qemu."""

import io
import os
import shutil
import struct
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import oarlock as ok
from oarlock.graph.types import DTYPES
from oarlock.interop.c import CLibrary
from oarlock.train import SavedModel
from tests.needs import IS_X86_LINUX, require

HERE = Path(__file__).parent
ARM = {"linux-arm64": ("aarch64-linux-gnu", "qemu-aarch64"), "linux-armv7": ("arm-linux-gnueabihf", "qemu-arm")}
EVERYTHING = os.environ.get("OARLOCK_TEST_ALL_TARGETS") == "1"
"""Otherwise only a share of the cases runs on ARM."""
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror"]
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=all"]
BAD_ARGUMENT, BAD_WEIGHTS, UNSUPPORTED_CPU, NO_RESOURCES, BAD_INPUT, BAD_ID = range(1, 7)


def call(*command, status=0, **options):
    require(IS_X86_LINUX, "x86-64 Linux, for which these tests build")
    require(shutil.which(command[0]), command[0])
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=300, **options)
    assert done.returncode == status, done.stderr.decode(errors="replace")[-4000:]
    return done


def build(folder, main, target="host", *options, prefix="model"):
    """The command that runs the program."""
    triple, emulator = ARM.get(target, ("", ""))
    program = folder.with_name(f"{folder.name}-{Path(main).stem}")
    files = [main, folder / f"{prefix}.c", folder / f"{prefix}_kernels.o"]
    call(
        f"{triple}-gcc" if triple else "gcc", *STRICT, *options, "-I", folder, *files, "-pthread", "-lm", "-o", program
    )
    return [emulator, "-L", f"/usr/{triple}", program] if triple else [program]


def model_of(outputs, scope=None):
    program = outputs if isinstance(outputs, ok.Program) else ok.Program(outputs)
    return SavedModel(program, ok.Executor("reference", scope=scope), None)


@dataclass
class Reply:
    status: int
    message: str = ""
    outputs: dict = field(default_factory=dict)
    encoded: dict = field(default_factory=dict)
    counts: dict = field(default_factory=dict)


def _numbers(*numbers):
    return struct.pack(f"<{len(numbers)}q", *numbers)


def _sized(contents):
    return _numbers(-1) if contents is None else _numbers(len(contents)) + contents


class Driver:
    """An export behind driver.c. Its methods make requests, and `ask` sends them to one context."""

    def __init__(self, model, folder, target="host", *options):
        (library := CLibrary("model", [], 1e-5)).write(model, folder, target)
        self.model, self.folder, self.inputs = model, folder, library.program.inputs
        self.command = build(folder, HERE / "driver.c", target, *options)

    def tensors(self, feeds, **claimed_shapes):
        """A feed may be None, for a null pointer."""
        request = _numbers(1)
        for name, value in self.inputs.items():
            array = feeds[name]
            dtype, contents = (value.dtype, None) if array is None else (array.dtype.name, array.tobytes())
            shape = claimed_shapes.get(name) or array.shape
            request += _numbers(DTYPES.index(dtype), len(shape), *shape) + _sized(contents)
        return request

    def rows(self, columns):
        rows = list(zip(*(columns[name] for name in self.model.encoder.spec.columns), strict=True))
        return _numbers(2, len(rows)) + b"".join(_sized(as_cell(value)) for row in rows for value in row)

    def limit(self, room):
        return _numbers(3, room)

    def ask(self, *requests, threads=1, under=()):
        answers = call(*under, *self.command, self.folder / "model.weights", threads, input=b"".join(requests)).stdout
        stream = io.BytesIO(answers)

        def number():
            return struct.unpack("<q", stream.read(8))[0]

        def sized():
            return stream.read(number())

        def tensor():
            dtype, shape = DTYPES[number()], np.frombuffer(sized(), np.int64)
            return np.frombuffer(sized(), dtype).reshape(shape)

        def named(read):
            return dict((sized().decode(), read()) for _ in range(number()))  # noqa: C402  The name is read first.

        replies = []
        while stream.tell() < len(answers):
            if status := number():
                replies.append(Reply(status, sized().decode(errors="replace")))
            else:
                replies.append(Reply(0, "", named(tensor), named(tensor), named(lambda: (number(), number()))))
        return replies


def as_cell(value):
    """As docs/c-library.md says."""
    if isinstance(value, list):
        return b"".join(b"\x1f" + (as_cell(item) or b"") for item in value)
    return value if value is None or isinstance(value, bytes) else str(value).encode()
