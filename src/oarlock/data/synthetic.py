"""A generated click log that resembles Criteo's and can be learned."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oarlock.data.slot_schema import SlotSchema
from oarlock.errors import DataError

_CHUNK_ROWS = 8192
_MODEL_SEED = 2014
_VOCABULARY_SIZES = (12, 3000, 200, 50_000, 4, 600, 30)  # Slots take these in turn.
_FACTORS = 4
_INTERACTING_SLOTS = 8
_DECIMALS = 3


def write_clicks(path: str | os.PathLike[str], rows: int, schema: SlotSchema, seed: int = 0) -> None:
    """Writes slot text to the file `path`, making its folder. About a quarter of the rows are clicks.

    The seed picks the rows. The model that labels them depends on the schema alone, so another seed makes a test set.
    """
    path = Path(path).expanduser()
    model = _HiddenModel(schema)
    random = np.random.default_rng(seed)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for start in range(0, rows, _CHUNK_ROWS):
                file.write(_slot_text(schema, *model.draw(random, min(_CHUNK_ROWS, rows - start))))
    except OSError as error:
        raise DataError(f"{path}: cannot be written: {error.strerror or error}") from error


class _HiddenModel:
    """A factorisation machine: a weight for each value and number, and products between the first few slots."""

    def __init__(self, schema: SlotSchema) -> None:
        random = np.random.default_rng(_MODEL_SEED)
        slots = len(schema.id_slots)
        self._sizes = np.resize(_VOCABULARY_SIZES, slots)
        self._starts = self._sizes.cumsum() - self._sizes
        values = int(self._sizes.sum())
        self._ids = random.integers(schema.table_rows, size=values)
        self._weights = random.normal(size=values) * 1.6 / max(slots, 1) ** 0.5
        self._factors = random.normal(size=(values, _FACTORS)) * 0.28
        self._dense_weights = random.normal(size=schema.dense_width) * 3 / max(schema.dense_width, 1) ** 0.5
        # The bias sets the click rate whatever the schema.
        self._bias = -1.65 - float(self._logits(*self._features(random, _CHUNK_ROWS)).mean())

    def draw(
        self, random: np.random.Generator, rows: int
    ) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.int64]]:
        """Labels, dense numbers and ids."""
        values, dense = self._features(random, rows)
        clicked = self._logits(values, dense) + self._bias > random.logistic(size=rows)
        return clicked.astype(np.int64), dense, self._ids[values]

    def _features(self, random: np.random.Generator, rows: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        # Zipf's law: the k-th commonest value comes about 1/k as often as the first.
        ranks = (self._sizes ** random.random((rows, len(self._sizes)))).astype(np.int64)
        return self._starts + ranks - 1, random.random((rows, len(self._dense_weights))) ** 4

    def _logits(self, values: NDArray[np.int64], dense: NDArray[np.float64]) -> NDArray[np.float64]:
        factors = self._factors[values[:, :_INTERACTING_SLOTS]]
        pairs = ((factors.sum(1) ** 2).sum(1) - (factors**2).sum((1, 2))) / 2
        logits: NDArray[np.float64] = self._weights[values].sum(1) + (dense * self._dense_weights).sum(1) + pairs
        return logits


def _slot_text(
    schema: SlotSchema, labels: NDArray[np.int64], dense: NDArray[np.float64], ids: NDArray[np.int64]
) -> bytes:
    """Lays the lines out in fixed columns, padded with zero bytes, and then drops the padding."""
    columns = [_literal(f"{schema.label}:", len(labels)), _digits(labels, at_least=1)]
    for decimals in (dense * 10**_DECIMALS).astype(np.int64).T:
        columns += [_literal(f" {schema.dense_slot}:0.", len(labels)), _digits(decimals, at_least=_DECIMALS)]
    for name, slot_ids in zip(schema.id_slots, ids.T, strict=True):
        columns += [_literal(f" {name}:", len(labels)), _digits(slot_ids, at_least=1)]
    return np.hstack([*columns, _literal("\n", len(labels))]).tobytes().replace(b"\0", b"")


def _literal(text: str, rows: int) -> NDArray[np.uint8]:
    return np.tile(np.frombuffer(text.encode(), np.uint8), (rows, 1))


def _digits(numbers: NDArray[np.int64], at_least: int) -> NDArray[np.uint8]:
    """A row of digits for each number, with zero bytes for leading zeros beyond `at_least` digits."""
    width = max(len(str(numbers.max())), at_least)
    digits = np.empty((len(numbers), width), np.uint8)
    for place in range(width):
        digits[:, -1 - place] = (numbers % 10 + ord("0")) * ((numbers > 0) | (place < at_least))
        numbers = numbers // 10
    return digits
