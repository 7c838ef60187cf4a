"""A program's inputs, outputs and checks as C declarations and tables, which `sources/context.c` follows."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from oarlock.backends.cpu import words
from oarlock.backends.cpu.emit.step import Emitted
from oarlock.backends.cpu.emit.task import ID_OUT_OF_RANGE
from oarlock.graph import Program, Value
from oarlock.graph.sizes import Size, shifted_symbol, terms_of, upper_bound
from oarlock.graph.types import DTYPES, MAX_ELEMENTS, MAX_RANK, known_to_numpy
from oarlock.interop.c.syntax import Sources, braced, defines, quoted, table

_TEAM_WORDS = ("THREADS", "YIELD", "REST", "REST_ARGUMENT", "FAILED_ID", "FAILED_LIMIT", "SEATS", "LINE")


class Interface:
    def __init__(
        self, sources: Sources, program: Program, emitted: Emitted, state_shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self._sources, self._program, self._emitted, self._state_shapes = sources, program, emitted, state_shapes
        self._numbers: list[int] = []
        self._formulas: dict[Size, int] = {}

    def declarations(self) -> str:
        sources, program = self._sources, self._program
        return "\n\n".join(
            [
                *(
                    sources.numbering(kind, {name: f"{name}: {value.type}" for name, value in values.items()})
                    for kind, values in (("INPUT", program.inputs), ("OUTPUT", program.outputs))
                ),
                f"enum {{ {sources.capitals}_MAX_RANK = {MAX_RANK} }};",
            ]
        )

    def types(self) -> str:
        return ",\n".join(f"    {self._type(dtype)}" for dtype in DTYPES)

    def tables(self) -> str:
        program, emitted = self._program, self._emitted
        counts = {
            "SIZE_COUNT": len(emitted.sizes),
            "GIVEN_COUNT": len(program.symbols),
            "TYPE_COUNT": len(DTYPES),
            "MAX_ELEMENTS": MAX_ELEMENTS,
            "ID_OUT_OF_RANGE": ID_OUT_OF_RANGE,
        }
        faults = (str(emitted.checks[status].failure()) for status in sorted(emitted.checks))
        return "\n\n".join(
            [
                defines(**counts, **{f"TEAM_{word}": getattr(words, word) for word in _TEAM_WORDS}),
                table(
                    "static const unsigned ELEMENT_BYTES", (np.dtype(known_to_numpy(each)).itemsize for each in DTYPES)
                ),
                table("static const char *const SIZE_NAMES", map(quoted, program.symbols)),
                table("static const struct size_source SIZE_SOURCES", map(self._source_of, program.symbols), "{0}"),
                *self._describe("input", program.inputs),
                *self._describe("output", program.outputs),
                table("static const struct requirement REQUIREMENTS", self._requirements(), "{0}"),
                table("static const char *const CHECKS", map(quoted, faults)),
                table("static const int64_t FORMULAS", self._numbers),
            ]
        )

    def _type(self, dtype: str) -> str:
        return f"{self._sources.capitals}_{dtype.upper()}"

    def _formula(self, size: Size) -> int:
        if size not in self._formulas:
            self._formulas[size] = len(self._numbers)
            self._numbers.append(len(terms_of(size)))
            for factors, scale in terms_of(size):
                self._numbers += [scale, len(factors), *(self._emitted.sizes.index(each.name) for each in factors)]
        return self._formulas[size]

    def _describe(self, role: str, values: Mapping[str, Value]) -> list[str]:
        signatures, formulas, prefix = [], [], self._sources.prefix
        for name, value in values.items():
            shape = braced(*(size if isinstance(size, int) else -1 for size in value.shape))
            signatures.append(braced(quoted(name), self._type(value.dtype), value.ndim, shape))
            elements, axes = self._formula(upper_bound(value.type.size)), braced(*map(self._formula, value.shape))
            formulas.append(braced(quoted(f"{name} wants {value.type}"), elements, axes))
        return [
            table(f"const {prefix}_signature {prefix}_{role}s", signatures, "{0}"),
            table(f"static const struct formulas {role.upper()}_FORMULAS", formulas, "{0}"),
        ]

    def _source_of(self, name: str) -> str:
        """The first axis that gives a size, as in `bind_sizes`. The weights' shapes are known by now."""
        program = self._program
        holders = [(-1, each) for each in program.variables.items()] + list(enumerate(program.inputs.items()))
        return next(
            braced(place, axis, found[1] if place >= 0 else self._state_shapes[holder][axis] - found[1])
            for place, (holder, value) in holders
            for axis, size in enumerate(value.shape)
            if (found := shifted_symbol(size)) and found[0].name == name
        )

    def _requirements(self) -> list[str]:
        """Sizes that must not be negative. Sorted, so that equal models give equal text."""
        program = self._program
        faults = {size: f"{node.op.title} reaches outside its input" for size, node in program.requirements.items()}
        for count in program.element_counts:
            faults[MAX_ELEMENTS - count] = "the model would make a value of more than 2**48 elements"
        varying = sorted((size for size in faults if not isinstance(size, int)), key=str)
        return [braced(self._formula(size), quoted(faults[size])) for size in varying]
