"""From a raw table to fitted features and encoded rows on disk, or to those of an earlier run."""

from __future__ import annotations

import json
import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from oarlock.data.tables import Table
from oarlock.errors import DataError
from oarlock.features.cache import cached
from oarlock.features.census import Census
from oarlock.features.declared import Spec
from oarlock.features.encoded import ROW, as_batch
from oarlock.features.encoder import FORMAT_VERSION, Encoder
from oarlock.features.fitting import Progress, fit, held_out
from oarlock.features.growth import Growth
from oarlock.features.reading import threads_within
from oarlock.features.shuffling import WINDOW_PIECES, Pieces, PieceWriter
from oarlock.features.sightings import Sightings
from oarlock.version import VERSION

_SUMMARY, _VOCABULARIES, _SIGHTINGS = "summary.json", "vocabularies.arrow", "sightings.safetensors"
_PARTS = ("training", "validation")
_MOST_WINDOW_BYTES = 32 << 20


@dataclass(frozen=True)
class Prepared:
    encoder: Encoder
    training: Pieces
    validation: Pieces | None
    census: Census
    """Of the training table, with the validation rows that it holds."""
    reused: bool
    sightings: BinaryIO
    """As `Sightings.write` left them. It is open, so that clearing the cache cannot take it away."""

    def copy_sightings(self, path: Path) -> None:
        self.sightings.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(self.sightings, file)


@dataclass(frozen=True)
class Preparation:
    """`validation` is a table, or the share of `table` to hold out. `memory` is in bytes, for counts and shuffling."""

    table: Table
    spec: Spec
    validation: Table | float = 0.1
    memory: int = 1 << 29
    skip_bad: bool = False
    dispensable: Collection[str] = ()
    progress: Progress | None = None
    growth: Growth | None = None
    """Takes the place of fitting."""

    @contextmanager
    def done(self, cache_bytes: float) -> Iterator[Prepared]:
        recipe = [
            [VERSION, FORMAT_VERSION],
            self.table.fingerprint,
            self.validation.fingerprint if isinstance(self.validation, Table) else self.validation,
            self.spec.to_json(),
            [self.memory, self.skip_bad, sorted(self.dispensable), self.table.refuses_new_names],
            _SIGHTINGS,
            self.growth and self.growth.sightings.digests,
        ]
        filled: list[object] = []
        with cached(recipe, lambda folder: filled.append(self._fill(folder)), cache_bytes) as (folder, key):
            summary = json.loads((folder / _SUMMARY).read_bytes())
            training, validation = (
                Pieces(folder / f"{part}.arrow", summary[part], summary["piece_rows"], key) for part in _PARTS
            )
            counts = {name: Counter(it) if isinstance(it, dict) else it for name, it in summary["census"].items()}
            encoder = Encoder.from_saved(summary["encoder"], folder / _VOCABULARIES)
            census = Census(**counts)  # type: ignore[arg-type]
            with (folder / _SIGHTINGS).open("rb") as sightings:
                yield Prepared(
                    encoder, training, validation if validation.rows else None, census, not filled, sightings
                )

    def _fill(self, folder: Path) -> Encoder:
        share = 0.0 if isinstance(self.validation, Table) else self.validation
        encoder = self._fitted(share, folder / _SIGHTINGS)
        pa.default_memory_pool().release_unused()
        tally, used, rejected, piece_rows = encoder.coder.empty_tally(), 0, 0, self._piece_rows(encoder)
        read = partial(encoder.read, skip_bad=self.skip_bad, threads=threads_within(self.memory))
        with ExitStack() as stack:
            stream = stack.enter_context(closing(read(self.table)))
            schema = as_batch((first := next(stream)).feeds).schema
            training, validation = (
                stack.enter_context(closing(PieceWriter(folder / f"{part}.arrow", schema, piece_rows, not place)))
                for place, part in enumerate(_PARTS)
            )
            for encoded in chain([first], stream):
                rows, apart = as_batch(encoded.feeds), held_out(encoded.feeds[ROW], share)
                training.add(rows.filter(~apart))
                validation.add(rows.filter(apart))
                tally, used, rejected = tally + encoded.tally, used + len(rows), rejected + encoded.rejected
                if self.progress:
                    self.progress("Encoding", used, encoded.chunk.fraction)
            census = encoder.coder.census(tally, used, rejected + self.table.rejected)
            if isinstance(self.validation, Table):
                for encoded in stack.enter_context(closing(read(self.validation))):
                    validation.add(as_batch(encoded.feeds))
            training.finish()
            validation.finish()
        if not training.rows:
            raise DataError(f"{self.table.name}: no rows are left to train on; {census.rejected:,} were rejected")
        pa.default_memory_pool().release_unused()
        encoder.write_vocabularies(folder / _VOCABULARIES)
        summary = {
            "encoder": encoder.to_json(),
            "census": vars(census),
            "piece_rows": piece_rows,
            "training": training.rows,
            "validation": validation.rows,
        }
        (folder / _SUMMARY).write_text(json.dumps(summary), encoding="utf-8")
        return encoder

    def _fitted(self, share: float, path: Path) -> Encoder:
        if self.growth:
            self.growth.sightings.write(path)
            return self.growth.encoder
        encoder = fit(
            self.table,
            self.spec,
            validation_share=share,
            memory=self.memory,
            skip_bad=self.skip_bad,
            dispensable=self.dispensable,
            progress=self.progress,
            sightings=(sightings := Sightings()),
        )
        sightings.write(path)
        return encoder

    def _piece_rows(self, encoder: Encoder) -> int:
        """Some five windows are in memory at once. A list counts at its longest."""
        listed = sum(each.max_length * (1 + each.valued) for each in encoder.layout.lists)
        row_bytes = 16 + 4 * (len(encoder.layout.ids) + len(encoder.layout.numbers) + listed)
        return max(min(min(self.memory // 10, _MOST_WINDOW_BYTES) // WINDOW_PIECES // row_bytes, 2048), 1)
