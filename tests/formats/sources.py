"""Two jobs that train in a moment, with generated data."""

import numpy as np

from oarlock.data.synthetic import write_clicks
from tests.jobs.small_job import SCHEMA, write_job

TABLE_JOB = """\
data: {train: train.csv, validation: 0.2, infer: false}
labels: {click: binary}
features:
  price: {kind: number, quantiles: 4}
  item: {kind: category, min_count: 2}
  city: {kind: category, hash_buckets: 7}
  tags: {kind: multi, min_count: 2, values: shares, max_length: 3}
  seen: {kind: history, of: item, max_length: 4}
  when: {kind: time, parts: [weekday]}
  pair: {kind: cross, of: [city, price], hash_buckets: 11}
model: {name: wide_deep, width: 6, deep: [4]}
training: {epochs: 2, patience: 2, batch_size: 16, learning_rate: 0.02}
"""


def write_slot_job(folder):
    write_clicks(folder / "train" / "part-0", 100, SCHEMA, seed=1)
    write_clicks(folder / "test" / "part-0", 12, SCHEMA, seed=2)
    return write_job(folder)


def write_table_job(folder):
    """It has every kind of feature."""
    file = write_job(folder, TABLE_JOB)
    write_rows(folder / "train.csv", 120, seed=1)
    write_rows(folder / "test.csv", 12, seed=2, items=12)
    return file


def write_rows(path, count, seed, items=8):
    random, lines = np.random.default_rng(seed), ["price,item,city,tags,shares,seen,when,click"]
    for row in range(count):
        item, tags = random.integers(items), random.permutation(5)[: random.integers(4)]
        cells = [
            f"{random.lognormal():.2f}" if row % 11 else "",
            f"i{item}",
            random.choice(["北京", "Zürich", "9007199254740993", ""]),
            "|".join(f"t{tag}" for tag in tags),
            "|".join(f"{random.random():.1f}" for _ in tags),
            "|".join(f"i{each}" for each in random.integers(items, size=random.integers(6))),
            f"2024-03-{random.integers(1, 29):02d}",
            str(int(random.random() < 0.2 + 0.6 * (item % 2))),
        ]
        lines.append(",".join(cells))
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
