"""Starts embeddings from vectors that were learned elsewhere."""

from __future__ import annotations

from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from oarlock.data.tables import Chunk, as_keys, as_number_lists, as_numbers, open_table
from oarlock.errors import DataError
from oarlock.features.declared import Category
from oarlock.features.encoder import Encoder
from oarlock.features.hashing import hash_keys


def load_vectors(encoder: Encoder, feature: Category, table: NDArray[np.float32]) -> int:
    """Writes the vectors of the feature's keys into their rows of `table`, and tells how many keys had one.

    The file's first column is the key. Its vector is the other columns, or one list, or numbers between spaces.
    """
    source, layout = open_table(feature.vectors), encoder.layout
    (first_row,) = (each.first_row for each in (*layout.ids, *layout.lists) if each.name == feature.name)
    key, *columns = source.columns
    found = np.zeros(len(table), bool)
    with closing(source.chunks()) as chunks:
        for chunk in chunks:
            rows = encoder.vocabularies[feature.name].rows(hash_keys(as_keys(chunk, key)))
            table[first_row + rows[rows > 0]] = _vectors(chunk, columns, table.shape[1])[rows > 0]
            found[rows[rows > 0]] = True
    if not found.any():
        raise DataError(f"{source.name}: its first column has no key that is in the vocabulary of {feature.name}")
    return int(found.sum())


def _vectors(chunk: Chunk, columns: list[str], width: int) -> NDArray[np.float64]:
    if len(columns) == 1:
        lists = as_number_lists(chunk, columns[0], " ")
        lengths, numbers = np.diff(lists.offsets.to_numpy()), lists.flatten().to_numpy()
    else:
        lengths = np.full(len(chunk), len(columns))
        numbers = np.array([as_numbers(chunk, name) for name in columns]).T
    if (odd := lengths != width).any():
        raise DataError(
            f"{chunk.where(row := int(odd.argmax()))}: the vector has {lengths[row]} numbers, and the model's "
            f"embeddings have {width}; set the model's width to match (-o model.width={lengths[row]})"
        )
    vectors: NDArray[np.float64] = numbers.reshape(len(chunk), width)
    if (gaps := np.isnan(vectors).any(1)).any():
        raise DataError(f"{chunk.where(int(gaps.argmax()))}: the vector lacks a number")
    return vectors
