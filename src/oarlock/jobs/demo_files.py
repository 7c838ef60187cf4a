"""The generated files that the manual's commands run on."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from oarlock.data import SlotSchema
from oarlock.data.files import unwritable
from oarlock.data.synthetic import write_clicks
from oarlock.errors import DataError

_ROWS_A_DAY = {"monday": 10_000, "tuesday": 4000, "wednesday": 4000, "new": 100}
_CITIES = np.array(["Oslo", "Lima", "Pune", "Accra", "Kyoto"])
_USERS, _ITEMS, _GENRES, _LONGEST_HISTORY = 300, 120, 6, 5
_NEW_ITEMS_A_DAY = 10
_MONDAY = np.datetime64("2024-03-25T00:00:00")
_DAY_SECONDS = 86_400

_JOB = """\
# A small job in PaddleRec's format, on generated data.
runner:
  train_data_dir: train
  test_data_dir: test
  train_batch_size: 128
  infer_batch_size: 512
  epochs: 2
  model_save_path: output_model
  infer_load_path: output_model
hyper_parameters:
  optimizer:
    learning_rate: 0.003
  sparse_inputs_slots: 7
  sparse_feature_number: 10001
  sparse_feature_dim: 8
  dense_input_dim: 3
  layer_sizes_cin: [16, 16]
  layer_sizes_dnn: [32]
"""
_SLOTS = SlotSchema(id_slots=tuple("123456"), dense_width=3, table_rows=10_001)


def write_demo_files(folder: Path) -> None:
    """If any of their names holds something else, nothing is written."""
    try:
        contents = {folder / name: data for name, data in _contents().items()}
        for path, data in contents.items():
            if path.exists() and not (path.is_file() and path.read_bytes() == data):
                raise DataError(f"{path}: exists, and will not be overwritten; name another folder with --out")
        for path, data in contents.items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
    except OSError as error:
        raise unwritable(error.filename or folder, error) from error


def _contents() -> dict[str, bytes]:
    contents = {"xdeepfm/config.yaml": _JOB.encode()}
    for day, (name, rows) in enumerate(_ROWS_A_DAY.items()):
        log, text = _raw_log(day, rows), pa.BufferOutputStream()
        table = log.drop_columns("click") if name == "new" else log
        pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
        contents[f"{name}.csv"] = f"{','.join(table.column_names)}\n".encode() + text.getvalue().to_pybytes()
    with tempfile.TemporaryDirectory(prefix="oarlock-demo-") as scratch:
        for seed, (name, rows) in enumerate({"train": 10_000, "test": 2000}.items()):
            write_clicks(path := Path(scratch, name), rows, _SLOTS, seed)
            contents[f"xdeepfm/{name}/part-0"] = path.read_bytes()
    return contents


def _raw_log(day: int, rows: int) -> pa.Table:
    """Users click on cheap and appealing items, of the genre that their histories show. Each day adds items."""
    random = np.random.default_rng([1, day])
    stock = _ITEMS + day * _NEW_ITEMS_A_DAY
    appeal = np.random.default_rng(0).normal(size=stock)
    users, items = random.integers(_USERS, size=rows), random.integers(stock, size=rows)
    prices = random.lognormal(3, 0.7, rows).round(2)
    tastes, cities = users % _GENRES, users % len(_CITIES)
    liked = tastes[:, None] + _GENRES * random.integers(_ITEMS // _GENRES, size=(rows, _LONGEST_HISTORY))
    lengths = random.integers(_LONGEST_HISTORY, size=rows, endpoint=True)
    logits = appeal[items] + 1.5 * (items % _GENRES == tastes) + 0.2 * cities - np.log(prices) + 1
    return pa.table(
        {
            "when": _MONDAY + day * _DAY_SECONDS + np.sort(random.integers(_DAY_SECONDS, size=rows)),
            "user_id": users,
            "city": _CITIES[cities],
            "history": ["|".join(map(str, ids[:length])) for ids, length in zip(liked.tolist(), lengths, strict=True)],
            "item_id": items,
            "price": pa.array(prices, mask=random.random(rows) < 0.02),
            "click": (logits > random.logistic(size=rows)).astype(np.int8),
        }
    )
