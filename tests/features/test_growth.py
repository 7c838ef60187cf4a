from collections import Counter

import numpy as np
import pytest

from oarlock.data.tables import open_table
from oarlock.errors import ModelFileError
from oarlock.features import Category, Cross, History, Multi, Number, sightings
from oarlock.features.encoder import Encoder
from oarlock.features.growth import grow
from oarlock.features.sightings import Sightings
from tests.features.rows import feeds_of, fitted, visits


class Days:
    def __init__(self, data, *features, **options):
        self.sightings = Sightings()
        self.encoder = fitted(data, *features, sightings=self.sightings, **options)

    def add(self, data, **options):
        growth = grow(self.encoder, self.sightings, open_table(data), **options)
        self.encoder, self.sightings = growth.encoder, growth.sightings
        return growth

    def keys(self, name="k"):
        return self.encoder.vocabularies[name].keys.to_pylist()


def column(text):
    return {"k": list(text)}


@pytest.mark.parametrize("expire_after", [None, 1, 3])
def test_vocabularies_follow_a_plain_count(expire_after, tmp_path):
    random, counts, last_seen, days = np.random.default_rng(0), Counter(), {}, None
    for day in range(7):
        keys = [f"k{each + 40 * day}" for each in random.zipf(1.2, 3000) % 4000]
        if days:
            days.sightings.write(tmp_path / "s")
            days.sightings = Sightings.read(tmp_path / "s", days.encoder.vocabularies)
            days.add({"k": keys}, expire_after=expire_after)
        else:
            days = Days({"k": keys}, Category("k", min_count=4))
        counts.update(keys)
        last_seen |= dict.fromkeys(keys, day)
        for key in [key for key in counts if expire_after and day - last_seen[key] >= expire_after]:
            del counts[key]
        assert sorted(days.keys()) == sorted(key for key in counts if counts[key] >= 4)


def test_a_full_vocabulary_takes_keys_once_others_expire():
    days = Days(column("aaabbb"), Category("k", min_count=2, max_size=2))
    assert days.add(column("accc")).changes["k"].turned_away == 1
    assert days.keys() == ["a", "b"]
    growth = days.add(column("bc"), expire_after=1)
    assert days.keys() == ["b", "c"]
    assert (growth.sources.tolist(), growth.stand_ins.tolist()) == ([0, 1, 3, -1], [0, 1, 3, 1])


def test_only_so_many_keys_wait(monkeypatch):
    monkeypatch.setattr(sightings, "MOST_WAITING", 2)
    days = Days(column("xxxaabcdd"), Category("k", min_count=3))
    days.add(column("abbd"))
    assert days.keys() == ["x", "a", "d"]


@pytest.mark.parametrize("buckets", [3, 200, 10_000])
def test_old_rows_encode_to_the_rows_that_they_had(buckets):
    features = [
        Category("city", min_count=1),
        Category("item_id", min_count=1),
        History("item_history", of="item_id"),
        Number("price"),
        Multi("tags", min_count=1, fallback="missing"),
        Cross("pair", of=("item_id", "city"), hash_buckets=buckets),
    ]
    days = Days(first := visits(60), *features, labels=["click"])
    old, later = days.encoder, visits(60, 1).to_pydict()
    later |= {name: [f"new{each}" for each in later[name]] for name in ("city", "item_id", "tags")}
    later["price"] = [1e6] * 60
    growth = days.add(later)
    assert growth.encoder.numbers == old.numbers
    assert growth.encoder.layout.table_rows > old.layout.table_rows
    before, after = feeds_of(old, first), feeds_of(growth.encoder, first)
    for name in ("item_history.rows", "tags.rows"):
        assert np.array_equal(growth.sources[after[name]], before[name])
    assert np.array_equal(growth.sources[after["ids"]], before["ids"])  # With 200 buckets it has just outgrown them.
    unseen = feeds_of(old, later)["tags.rows"]
    assert np.array_equal(growth.stand_ins[feeds_of(growth.encoder, later)["tags.rows"]], unseen)


def test_a_cross_that_outgrew_its_buckets_keeps_its_rows_when_saved_and_grown_again(tmp_path):
    def pairs(count):
        return {
            "k": [f"k{each // count}" for each in range(count**2)],
            "j": [f"j{each}" for each in range(count)] * count,
        }

    cross = Cross("kj", of=("k", "j"), hash_buckets=50)
    days = Days(pairs(4), Category("k", min_count=1), Category("j", min_count=1), cross)
    for known, count in ((4, 8), (8, 9)):
        before, growth = feeds_of(days.encoder, pairs(known))["ids"], days.add(pairs(count))
        growth.encoder.write_vocabularies(tmp_path / "keys")
        days.encoder = Encoder.from_saved(saved := growth.encoder.to_json(), tmp_path / "keys")
        assert np.array_equal(growth.sources[feeds_of(days.encoder, pairs(known))["ids"]], before)
    assert len(set(feeds_of(days.encoder, pairs(9))["ids"][:, 2])) > 35
    for damaged in ({"kj": [6]}, {"kj": [8, 8]}, {"kj": [-6, -6]}, {"kj": [12, 1]}, {"k": [6, 6]}):
        with pytest.raises(ModelFileError, match="its crosses do not fit"):
            Encoder.from_saved(saved | {"outgrown": damaged}, tmp_path / "keys")


def test_crossed_keys_keep_their_places():
    data = {"k": list("ab"), "j": list("xy")}
    days = Days(data, Category("k", min_count=1), Category("j", min_count=1), Cross("kj", of=("k", "j")))
    days.add({"k": ["c"], "j": ["x"]}, expire_after=1)
    assert days.keys() == ["a", "b", "c"]


def test_the_digest_knows_rows_in_any_order_and_their_labels():
    data = {"k": list("aabb"), "n": [1.0, None, 3.0, 4.0], "y": ["no", "no", "yes", "yes"]}
    days = Days(data, Category("k", min_count=1), Number("n"), labels=["y"])
    days.add({name: cells[::-1] for name, cells in data.items()})
    days.add(data | {"y": data["y"][::-1]})
    first, shuffled, relabelled = days.sightings.digests
    assert first == shuffled != relabelled
