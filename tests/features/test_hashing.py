import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock.data.tables import Chunk, as_keys
from oarlock.data.tables.value_kernels import is_canonical, split_at
from oarlock.features.hashing import hash_keys
from oarlock.features.kernels import place_remainders
from oarlock.features.records import _hash_plain
from tests.features.rows import reference_hash

PIECES = ["True", "TRUE", "False", "FALSE", "7", "0", "-", ".", ".0", " ", "\x1f", "\0", "a", "e\u0301", "\u00a0", "T"]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize(("count", "usual"), [(1, 3), (2, 9), (700, 1), (700, 20)])
def test_keys_of_any_lengths_hash_as_they_do_one_by_one(count, usual, kind):
    random = np.random.default_rng(count + usual)
    lengths = np.where(random.random(count + 3) < 0.01, 300, random.integers(0, 2 * usual, count + 3))
    keys = ["".join(random.choice([*"abc7é"], each)) for each in lengths]
    valid = random.random(len(keys)) < 0.9
    _, *buffers = pa.array(keys, kind).buffers()
    text = pa.Array.from_buffers(kind, len(keys), [pa.array(valid).buffers()[1], *buffers])  # Its nulls have bytes.
    expected = [reference_hash(key) if key and given else 0 for key, given in zip(keys, valid, strict=True)]
    assert hash_keys(text[3:]).tolist() == expected[3:]


@settings(max_examples=300)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=3).map("".join), min_size=1, max_size=2))
def test_text_is_plain_only_if_it_has_its_one_spelling(keys):
    text, hashes = pa.array(keys), np.empty((1, len(keys)), np.uint64)
    expected = [reference_hash(key) if key else 0 for key in as_keys(Chunk(pa.record_batch({"k": text})), "k").tolist()]
    assert not is_canonical(text, or_empty=True) or hash_keys(text).tolist() == expected
    assert not _hash_plain(hashes, keys) or hashes[0].tolist() == expected


def test_everyday_text_is_plain():
    keys, hashes = ["New York", "Firefox", "example.com", "1.5", "", "Zürich"], np.empty((1, 6), np.uint64)
    assert is_canonical(pa.array(keys), or_empty=True)
    assert _hash_plain(hashes, [*keys[:3], "東京", None, 7])


@pytest.mark.parametrize("divisor", [1, 2, 3, 49, 50_000, 1_000_003, 2**31 - 1])
def test_remainders_are_exact(divisor):
    drawn = np.random.default_rng(0).integers(0, 2**64, 3000, np.uint64) >> np.arange(3000, dtype=np.uint64) % 64
    whole = drawn - drawn % np.uint64(divisor)
    bits = np.concatenate([drawn, whole, whole - np.uint64(1), np.array([0, 2**63, 2**64 - 1], np.uint64)])
    place_remainders(bits, divisor, ids := np.empty((len(bits), 1), np.int64), 0, 0)
    np.testing.assert_array_equal(ids[:, 0], (bits % np.uint64(divisor)).astype(np.int64))


@given(st.lists(st.none() | st.text("a|é", max_size=5), min_size=1, max_size=5))
def test_text_splits_as_in_python(texts):
    parts, offsets = split_at(pa.array(texts, pa.string())[1:], ord("|"))
    parts.validate(full=True)
    assert pa.ListArray.from_arrays(offsets, parts).tolist() == [
        [] if it is None else it.split("|") for it in texts[1:]
    ]
