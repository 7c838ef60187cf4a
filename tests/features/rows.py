"""Small tables, and what they encode to."""

import numpy as np
import pyarrow as pa

from oarlock.data.tables import open_table
from oarlock.features import Label
from oarlock.features.declared import Spec
from oarlock.features.fitting import fit
from oarlock.features.streaming import TableBatches


def fitted(data, *features, labels=(), weight="", item="", **options):
    labels = tuple(Label(each) if isinstance(each, str) else each for each in labels)
    return fit(open_table(data), Spec(features, labels, weight, item), **options)


def feeds_of(encoder, data, **options):
    (batch,) = TableBatches(encoder, data, 1 << 20, **options)
    return batch


def local_ids(encoder, data, name):
    ((place, field),) = [each for each in enumerate(encoder.layout.ids) if each[1].name == name]
    return (feeds_of(encoder, data, labelled=False)["ids"][:, place] - field.first_row).tolist()


def reference_hash(text):
    bits = 0xCBF29CE484222325
    for byte in text.encode():
        bits = (bits ^ byte) * 0x100000001B3 % 2**64
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ bits >> shift) * factor % 2**64
    return bits


def visits(count, seed=0):
    """`click` follows from `city`, from `price` and from whether `tags` has "sale"."""
    random = np.random.default_rng(seed)
    city, price = random.integers(0, 5, count), random.lognormal(3, 1, count).round(2)
    tags = [random.choice(["sale", "new", "red", "big"], size, False).tolist() for size in random.integers(0, 4, count)]
    logit = 1.5 * (city - 2) - (np.log(price) - 3) + np.array([2 * ("sale" in each) - 1 for each in tags])
    item = random.integers(0, 20, count)
    return pa.table(
        {
            "city": np.array(["Oslo", "Lima", "Pune", "Xi'an", "東京"])[city],
            "price": pa.array(price, mask=random.random(count) < 0.05),
            "tags": ["|".join(each) for each in tags],
            "item_id": [f"{each:03}" for each in item],
            "item_history": ["|".join(f"{it:03}" for it in random.integers(0, 20, size)) for size in item % 5],
            "when": (np.datetime64("2024-03-01T00:00:00") + random.integers(0, 10**6, count)).astype(str),
            "click": (random.random(count) < 1 / (1 + np.exp(-logit))).astype(int),
        }
    )
