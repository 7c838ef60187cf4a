"""The native loops against Python's own parsers."""

import csv
import io
import json
import sys
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from oarlock.data.tables import Chunk, as_keys, as_numbers, json_lines, open_table
from oarlock.errors import DataError

SPACES = [chr(code) for code in range(0x3100) if chr(code).isspace() and chr(code) not in "\r\n"]


def chunk_of(values):
    return Chunk(pa.record_batch({"x": values}))


def test_numbers_have_the_bits_that_float_gives():
    random = np.random.default_rng(0)
    anything = random.integers(0, 0x7FF << 52, 20_000).view(np.float64)
    usual = random.normal(size=20_000) * 10.0 ** random.integers(-6, 9, 20_000)
    texts = [*map(repr, anything.tolist()), *(f"{x:.{place % 22}f}" for place, x in enumerate(usual.tolist()))]
    texts += [str(2**power + step) for power in range(53, 66) for step in range(-3, 2050, 128)]
    texts += ["9007199254740993", "9007199254740993.0001", "1e23", "-0", "+.5", "5.", "1E+5", "0e999", "4.9e-324"]
    texts += [repr(sys.float_info.max), "0" * 40 + "1", "0." + "0" * 40 + "1", "99999999", "-9999999", ".9999999"]
    expected = np.array([float(text) for text in texts])
    np.testing.assert_array_equal(as_numbers(chunk_of(texts), "x").view(np.int64), expected.view(np.int64))


@pytest.mark.parametrize("text", [".", "-.", "1e", "1e+", "e5", "1.2.3", "--1", "1-", "1\0", "0x10", "1e" + "9" * 30])
def test_what_is_nearly_a_number_is_bad(text):
    assert as_numbers(chunk_of(["1.5", text, "12345678"]), "x", return_bad=True)[1].tolist() == [False, True, False]


def test_a_slice_and_the_bytes_under_a_null_are_respected():
    offsets, valid = np.array([0, 1, 2, 3, 3, 5], np.int32), np.packbits([1, 1, 0, 1, 1], bitorder="little")
    text = pa.Array.from_buffers(pa.string(), 5, list(map(pa.py_buffer, [valid, offsets, b"x12345"])))[1:]
    np.testing.assert_array_equal(as_numbers(chunk_of(text), "x"), [1, np.nan, np.nan, 34])
    assert as_keys(chunk_of(text), "x").to_pylist() == ["1", None, None, "34"]


@pytest.mark.parametrize("before", [0, 100])
def test_one_key_to_mend_is_found_among_many(before):
    mended = {"7.00": "7", "True": "true", "FALSE": "false", "": None, "e\u0301": "é", "1.50": "1.50", "à": "à"}
    for key, expected in (mended | {f"{s}a": "a" for s in SPACES} | {f"a{s}": "a" for s in SPACES}).items():
        assert as_keys(chunk_of(["k"] * before + [key, None] + ["k"] * before), "x")[before].as_py() == expected


def test_no_character_that_is_taken_as_composed_changes():
    pairs = "".join(chr(first) + chr(second) for first in range(0x300) for second in range(0xA0, 0x300))
    assert unicodedata.is_normalized("NFC", pairs)


def test_cells_are_trimmed_as_python_trims_them(save, read):
    cells = [f"{space}{'é' * length}†{space}{space}" for length, space in enumerate(SPACES * 3)]
    text = "a,b\n" + "".join(f'{cell},"{cell}"""\n' for cell in cells)
    assert read(save(text), header=True) == [{"a": cell.strip(), "b": cell.lstrip() + '"'} for cell in cells]


@pytest.mark.parametrize("untidy", [False, True])
def test_values_made_of_quotes_and_delimiters_are_rows(save, read, untidy):
    values = ["", ",", '"', '","', '""', ",,", "x"]
    rows = [[first, second] for first in values for second in values if first or second]
    csv.writer(text := io.StringIO()).writerows([["a", "b"], *rows, *[["a", "b"]] * untidy])
    found = read(save(text.getvalue() + '"",""\n'), header=True)
    assert found == [{"a": first or None, "b": second or None} for first, second in rows]


COLUMNS = st.sampled_from(
    [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False, allow_infinity=False), st.text(), st.booleans()]
).flatmap(
    lambda values: (
        st.lists(values | st.none(), min_size=3, max_size=3)
        | st.lists(st.lists(values | st.none(), max_size=3), min_size=3, max_size=3)
    )
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(st.dictionaries(st.text(), COLUMNS, min_size=1, max_size=3), st.booleans(), st.sampled_from(["", " \t"]))
def test_flat_json_is_read_without_python(save, read, monkeypatch, columns, escaped, pad):
    monkeypatch.setattr(json_lines, "_python_parse", None)
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    style = {"ensure_ascii": escaped, "separators": (f"{pad},{pad}", f"{pad}:{pad}")}
    assert read(save("".join(f"{pad}{json.dumps(row, **style)}{pad}\n" for row in rows), "a.jsonl")) == rows


@pytest.mark.parametrize(
    "value", ["01", "1.", ".5", "1e", "-", "+1", "tru", r'"\x"', r'"\u12"', r'"\udc00"', '"\t"', "[1,]", "[1", "1,", ""]
)
def test_json_that_python_refuses_is_refused(value, save, read):
    with pytest.raises(DataError, match=r"line 2: .* is not a JSON object"):
        read(save(f'{{"a": null}}\n{{"a": {value}}}\n', "a.jsonl"))


@pytest.mark.parametrize("name", ["a.jsonl", "part-0"])
def test_known_names_are_found_among_thousands_of_late_ones(name, save, read):
    rows = [{"y": "1", "long_name_1": "0"}] * 9 + [{f"long_name_{n}": str(n) for n in range(9000, 0, -1)} | {"y": "2"}]
    write = json.dumps if name == "a.jsonl" else lambda row: " ".join(map(":".join, row.items()))
    table = open_table(path := save(write(rows[0]), name))
    path.write_text("\n".join(map(write, rows)), encoding="utf-8")
    assert read(table)[-1] == {"y": "2", "long_name_1": "1"}


@pytest.mark.parametrize("last", ["9001:1 9002:1 9002:1", "9002:1 9001:1 9002:1", "5:1 9001:1 5:1"])
def test_a_repeated_index_is_found_in_wide_data(last, save):
    text = "".join(f"1 {n}:1 {n + 4000}:1\n" for n in range(4000)) + "0 9002:1 9001:1\n0 " + last
    with pytest.raises(DataError, match=r"line 4002: .* repeats an index"):
        open_table(save(text, "a.libsvm"))


def test_a_repeat_of_the_index_that_the_row_before_has_there_is_found_in_wide_data(save):
    known = "1 " + " ".join(f"{n}:1" for n in range(5000)) + "\n"
    with pytest.raises(DataError, match=r"line 2: .* repeats an index"):
        open_table(save(known + "0 1:1 1:1", "a.libsvm"))


def test_a_skipped_line_adds_no_columns(save, read):
    assert read(save("a:1 b:2\na:3 a:4 c:5 oops\nb:6\n", "a.slots"), on_bad_row="skip") == [
        {"a": "1", "b": "2"},
        {"a": None, "b": "6"},
    ]
