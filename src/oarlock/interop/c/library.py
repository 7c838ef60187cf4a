"""Writes the library's folder, and runs its object file for the replay."""

from __future__ import annotations

import hashlib
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from oarlock.backends.cpu.backend import CompiledProgram
from oarlock.backends.cpu.machine_code import compile_object
from oarlock.backends.cpu.placement import ALIGNMENT
from oarlock.backends.cpu.preparation import prepare
from oarlock.backends.cpu.target import host_target
from oarlock.errors import ExportError
from oarlock.interop.c.interface import Interface
from oarlock.interop.c.platforms import Platform, find_platform
from oarlock.interop.c.syntax import Sources, defines, quoted, table
from oarlock.interop.c.weights_file import HEADER_BYTES, MAGIC, WeightsFile
from oarlock.interop.replay import Sample, Scorer, usual_size
from oarlock.runtime.adapting import freeze
from oarlock.runtime.feeds import bind_sizes
from oarlock.train import SavedModel, folders

if TYPE_CHECKING:
    from oarlock.interop.c.encoding import Encoding

_EXAMPLES = ("example", "example_rows")
_MOST_SAMPLE_BYTES = 8 << 20
_FINGERPRINT_DIGITS = 32
_KERNELS = ("step", "arena_bytes", "assist")


class CLibrary:
    """`prefix` starts the names of its files and symbols. Its example checks `samples`, within `tolerance`."""

    def __init__(self, prefix: str, samples: Sequence[Sample], tolerance: float) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", prefix) or prefix in _EXAMPLES:
            raise ExportError(
                f"{prefix!r} cannot be the prefix; use up to 40 small letters, digits and underscores that start with "
                "a letter, other than an example's name"
            )
        self._prefix, self._samples, self._tolerance = prefix, samples, tolerance
        self._sources = Sources(prefix)

    def write(self, model: SavedModel, path: Path, target: str | None) -> None:
        if changed := ", ".join(model.program.updates):  # The weights are shared, and mapped read-only.
            raise ExportError(f"this model changes {changed} at each run; use ok.export, which makes that an input")
        platform, weights = find_platform(target), WeightsFile()
        program, scope = freeze(model.program, model.executor.scope)
        state = {name: np.require(scope.view(name), requirements="C") for name in program.variables}
        self.program, self._state_shapes = program, {name: array.shape for name, array in state.items()}
        self._prepared = prepare(program, {}, platform.target, assisted=True)
        held = [*state.values(), *self._prepared.constants]
        self._in_code = {place: held[place] for place in self._prepared.offset_tables}
        self._starts = [0 if n in self._in_code else weights.add(it) for n, it in enumerate(held)]
        encoding = self._encoding(model, weights)
        header, source, fingerprint = self._texts(platform, weights, encoding)
        self._symbols = self._symbol_prefix(fingerprint)

        path.mkdir()
        texts = {f"{self._prefix}.h": header, f"{self._prefix}.c": source, **self._examples(encoding)}
        for name, text in texts.items():
            (path / name).write_text(text, encoding="utf-8", newline="\n")
        image = compile_object(self._prepared.emitted.ir, platform.target, prefix=self._symbols)
        (path / f"{self._prefix}_kernels.o").write_bytes(image)
        weights.write(path / f"{self._prefix}.weights", fingerprint)
        self._write_samples(path / "samples.bin")
        if model.schema is not None:
            folders.write_json(model.schema.to_json(), path / folders.FEATURES)

    @contextmanager
    def scorer(self, path: Path, target: str | None) -> Iterator[Scorer | None]:
        """Runs the object file and the weights file that `write` has just made, without a C compiler."""
        if not find_platform(target).runs_here:
            yield None
            return
        signature, prepared = self.program.signature, self._prepared
        image = (path / f"{self._prefix}_kernels.o").read_bytes()
        if sys.platform == "win32":  # LLVM's loader is used with ELF there, so the same code is compiled for it.
            image = compile_object(prepared.emitted.ir, host_target(), for_jit=True, prefix=self._symbols)
        stored = np.fromfile(path / f"{self._prefix}.weights", np.uint8)
        held = [self._in_code.get(place, stored[start:]) for place, start in enumerate(self._starts)]
        run = CompiledProgram(prepared.convention, image, held, host_target(), 1, self._symbols)
        yield lambda feeds: run(
            feeds, bind_sizes(signature, self._state_shapes, [feeds[name].shape for name in signature.inputs])
        )

    def _symbol_prefix(self, fingerprint: str) -> str:
        """So that the object does not link with another export's C file."""
        return f"{self._prefix}_{fingerprint[:8]}_"

    def _encoding(self, model: SavedModel, weights: WeightsFile) -> Encoding | None:
        if not model.reads_tables:
            return None
        from oarlock.interop.c.encoding import Encoding  # Imports PyArrow and Numba.

        return Encoding(self._sources, model.encoder, self.program.inputs, weights)

    def _texts(self, platform: Platform, weights: WeightsFile, encoding: Encoding | None) -> tuple[str, str, str]:
        """The header, the C file, and a fingerprint of all the code that reads the weights."""
        sources, emitted = self._sources, self._prepared.emitted
        interface = Interface(sources, self.program, emitted, self._state_shapes)
        header = sources.text(
            "library.h",
            target=platform.name,
            declarations=interface.declarations(),
            types=interface.types(),
            features=encoding.header() if encoding else "\n",
        )
        parts = [sources.text(name) for name in ("weights.c", "helpers.c", "context.c")]
        tables = [interface.tables(), table("static const uint64_t HELD_STARTS", self._starts)]
        tables += [table(f"static const int64_t OFFSETS_{n}", offsets.tolist()) for n, offsets in self._in_code.items()]
        in_code = (f"OFFSETS_{n}" if n in self._in_code else 0 for n in range(len(self._starts)))
        tables.append(table("static const void *const HELD_IN_CODE", in_code))
        if encoding:
            parts.append(encoding.source())
            tables.append(encoding.names())
        code = "\n".join([emitted.ir, platform.name, header, *tables, *parts, str(weights.bytes)])
        fingerprint = hashlib.sha256(code.encode()).hexdigest()[:_FINGERPRINT_DIGITS]
        facts = defines(
            **{f"KERNEL_{name.upper()}": self._symbol_prefix(fingerprint) + name for name in _KERNELS},
            MAGIC=quoted(MAGIC),
            FINGERPRINT=quoted(fingerprint),
            HEADER_BYTES=HEADER_BYTES,
            WEIGHTS_BYTES=f"UINT64_C({weights.bytes})",
            ALIGNMENT=ALIGNMENT,
            X86_LEVEL=platform.x86_level,
            CPU_FAULT=quoted(platform.cpu_fault),
            HELD_COUNT=len(self._starts),
            ENCODED_COUNT=len(encoding.blocks) if encoding else 0,
        )
        opening = sources.text(
            "opening.c",
            target=platform.name,
            compiler_test=platform.compiler_test,
            tables="\n\n".join([facts, *tables]),
        )
        return header, "\n".join([opening, *parts]), fingerprint

    def _examples(self, encoding: Encoding | None) -> dict[str, str]:
        sources, names = self._sources, _EXAMPLES if encoding and encoding.is_complete else _EXAMPLES[:1]
        pieces = {"elements": sources.text("elements.c"), "tolerance": min(self._tolerance, 1e300)}
        texts = {f"{name}.c": sources.text(f"{name}.c", **pieces) for name in names}
        return texts | {"CMakeLists.txt": sources.text("CMakeLists.txt", examples=" ".join(names))}

    def _write_samples(self, path: Path) -> None:
        """The first sample, and the others if they are small."""
        with path.open("wb") as file:
            for sample in self._samples:
                arrays = [sample.feeds[name] for name in self.program.inputs]
                for scores in (sample.outputs[name] for name in self.program.outputs):
                    arrays += [np.array(usual_size(scores), np.float64), scores]
                if not file.tell() or sum(array.nbytes for array in arrays) <= _MOST_SAMPLE_BYTES:
                    file.writelines(np.array(array.shape, np.int64).tobytes() + array.tobytes() for array in arrays)
