"""The C library encodes raw rows exactly as training does, or refuses them."""

import random
import unicodedata
from dataclasses import replace

import numpy as np
import pytest

import oarlock as ok
from oarlock.errors import DataError
from oarlock.features import Category, Cross, Fields, History, Multi, Number, Time
from oarlock.features.streaming import TableBatches
from oarlock.train import SavedModel
from tests.features.rows import feeds_of, fitted, visits
from tests.features.test_valued_lists import LISTS, TEXT, WORDS
from tests.interop.c.programs import ARM, BAD_INPUT, VALGRIND, Driver, build, call

ALL_PARTS = ("hour", "weekday", "day", "month")
EVERY_OPTION = [
    Category("city", min_count=1),
    Category("home", shares="city", fallback="missing"),
    Category("hashed", column="city", hash_buckets=1009),
    Category("item_id", max_size=12),
    History("item_history", of="item_id", max_length=3),
    Multi("tags", hash_buckets=7),
    Multi("words", separator=", ", min_count=1, fallback="missing"),
    Number("price"),
    *(Number(scale, column="price", scale=scale, quantiles=5) for scale in ("standard", "log", "none", "omit")),
    Number("plain", column="price", quantiles=0, log_buckets=False),
    *(Number(f"pair_{place}", column="pair", place=place) for place in (0, 1)),
    Time("when", parts=ALL_PARTS),
    Cross("whole", of=("city", "when.weekday")),
    Cross("folded", of=("hashed", "price", "when"), hash_buckets=101),
    Cross("grown", of=("city", "item_id"), hash_buckets=31),
]


def more_visits(count, seed):
    rows, generator = visits(count, seed).to_pydict(), np.random.default_rng(seed)
    return rows | {
        "home": [[None, "Oslo", f"town {seed}", " Lima "][place] for place in generator.integers(4, size=count)],
        "words": [each.replace("|", ", ") + f", w{seed}, " for each in rows["tags"]],
        "pair": [generator.normal(size=length).tolist() for length in generator.integers(4, size=count)],
    }


def echo(encoder):
    """A model that reads all that is encoded."""
    fields = Fields(encoder.layout)
    outputs = {name: each.sum() for name, each in fields.lists.items()}
    outputs |= {"ids": fields.ids} | ({"dense": fields.numbers} if encoder.layout.numbers else {})
    return SavedModel(ok.Program(outputs), ok.Executor("reference"), encoder)


def assert_same_feeds(reply, expected):
    assert reply.encoded, reply.message
    for name, array in reply.encoded.items():
        if name == "dense":  # Libraries may round a logarithm's last bit differently.
            np.testing.assert_allclose(array, expected[name], 2e-7, 1e-12, strict=True)
        else:
            np.testing.assert_array_equal(array, expected[name], name, strict=True)


@pytest.mark.parametrize("target", ["x86-64", *ARM])
def test_every_option_encodes_as_in_training_and_unseen_keys_are_counted(tmp_path, target):
    encoder = fitted(more_visits(500, 0), *EVERY_OPTION, labels=["click"])
    encoder = replace(encoder, outgrown={"grown": [4, 6]})
    driver, rows = Driver(echo(encoder), tmp_path / "library", target, "-O1"), more_visits(1000, 1)
    rows["price"][:4], rows["when"][:2] = [1e300, -1e300, 0.0, -3.5], [None, "1931-02-28T23:59:59"]
    none = {name: [] for name in rows}
    reply, empty = driver.ask(driver.rows(rows), driver.rows(none), under=() if target in ARM else VALGRIND)

    (expected,) = batches = TableBatches(encoder, rows, 1000, labelled=False)
    assert_same_feeds(reply, expected)
    assert len(reply.encoded) == 8
    census = batches.census
    assert reply.counts == {name: (values, census.unseen[name]) for name, values in census.values.items()}
    assert reply.counts["home"][1] == rows["home"].count("town 1") > 0
    assert (empty.encoded["ids"].shape[0], empty.encoded["tags.offsets"].tolist()) == (0, [0])


def test_the_values_of_keys_encode_as_in_training(tmp_path):
    encoder = fitted(TEXT, WORDS)
    model = SavedModel(ok.Program({"pooled": Fields(encoder.layout).flat(2)}), ok.Executor("reference"), encoder)
    driver = Driver(model, tmp_path / "library", "host", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    misfits = [{"k": ["a|b"], "v": [values]} for values in ("1", "1|2|3", "1|x", None)]
    text, lists, *refused = driver.ask(*map(driver.rows, [TEXT, LISTS, *misfits]))
    for reply in (text, lists):
        assert_same_feeds(reply, feeds_of(encoder, TEXT))
        assert len(reply.encoded) == 4
    assert all("column 'v'" in reply.message for reply in refused)


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """Puts text in one column of otherwise empty rows. Gives C's replies, and the rows."""
    training = {"key": ["a"] * 2, "point": ["1.5", "2"], "comma": ["1,5", "2"], "whole": ["1", "2"], "y": [0, 1]}
    training |= {"when": ["2024-01-31"] * 2, "days": ["25/03/2024"] * 2, "months": ["03/25/2024"] * 2}
    features = [
        Category("key", hash_buckets=2**30),
        *(Number(name, scale="none") for name in ("point", "comma", "whole")),
        *(Time(name, parts=ALL_PARTS) for name in ("when", "days", "months")),
    ]
    encoder = fitted(training, *features, labels=["y"])
    folder = tmp_path_factory.mktemp("cells") / "library"
    driver = Driver(echo(encoder), folder, "host", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")

    def both(column, *batches):
        tables = [{name: texts if name == column else [None] * len(texts) for name in training} for texts in batches]
        return zip(driver.ask(*map(driver.rows, tables)), tables, strict=True)

    both.expected = lambda rows: feeds_of(encoder, rows, labelled=False)
    return both


def test_keys_are_made_canonical_alike(cells):
    keys = ["7", "7.0", "7.00", "007", "07.0", "-7.0", "-0.0", "0.0", "7.", ".0", "7.01", "+7.0", "1e3", "-", "NA"]
    keys += ["True", "TRUE", "true", "tRUE", "False", "FALSE", "", " ", " a b\t", "\u3000é\u00a0", "\u200bx", "\x85"]
    keys += ["Å", "\u212b", "\u212b\u0323", "हिन्दी", "👩‍❤️‍👨", "\u1100\u1161\u11a8", "가\u11a8", "각\u11a8", "\u0301"]
    composites = [each for each in map(chr, range(0x30000)) if unicodedata.normalize("NFD", each) != each]
    marks = [each for each in map(chr, range(0x20000)) if unicodedata.combining(each)]
    keys += [unicodedata.normalize("NFD", each) for each in composites] + [f"{each}\u0323" for each in composites]
    choose = random.Random(0).choices
    pool = [*"aeosAΩα", *choose(composites[:900], k=20), *marks[:50], *choose(marks, k=10), *"\u1100\u1161\u11a8ୋୗ"]
    keys += ["".join(choose(pool, k=length % 7)) for length in range(5000)]
    ((reply, rows),) = cells("key", keys)
    assert_same_feeds(reply, cells.expected(rows))


NUMBERS = ["1", "-2.5", "+.5", "5.", "1e-3", "1.5E+3", "−4", " 7 ", "1,5", "1.234", "1,234.5", "1.234,5", "1 234 567"]
NUMBERS += ["1'234", "1\u202f234,5", "0.1000000000000000055511", "1e-999", "007", "NA", "n/a", "-", "NULL", "", "\\N"]
TIMES = ["2024-02-29", "2024/2/9", "2024-01-31T23:59:60", "2024-01-31 13:45", "2024-01-01T00:30:00.25+05:30", "NaT"]
TIMES += ["2024-12-31T23:00:00Z", "2024-12-31 11:00 PM -0800", "2024-06-01 12:05am UTC", "1900-03-01", "1969-12-31"]
TIMES += ["1706708700", "1706708700123", "1706708700123456789", "1706708700.5", "1.7e9", "25.03.2024", "3/25/2024"]
READ = {
    **{name: [*NUMBERS, "1,234"] for name in ("point", "comma")},
    "whole": NUMBERS,
    "when": [*TIMES, "02/02/2024"],
    "days": ["01/02/2024", "31-12-2024, 7:05"],
    "months": ["01/02/2024"],
}


@pytest.mark.parametrize("column", READ)
def test_numbers_and_times_are_read_alike(cells, column):
    for reply, rows in cells(column, *([text] for text in READ[column])):
        assert not reply.status, rows[column]
        assert_same_feeds(reply, cells.expected(rows))


@pytest.mark.parametrize("column", ["point", "comma", "whole"])
def test_a_double_printed_as_the_docs_say_keeps_its_value(cells, column):
    printed = f"{1.125:.17e}"  # As 1.125, it would be 1125 after training with decimal commas.
    for reply, rows in cells(column, [printed], [printed.replace(".", ",")]):
        assert_same_feeds(reply, cells.expected(rows | {column: [1.125]}))


@pytest.mark.parametrize("column", ["point", "comma", "when"])
def test_damaged_text_is_refused_or_read_alike(cells, column):
    generator, texts = random.Random(column), set()
    while len(texts) < 1500:
        text = list(generator.choice(READ[column]))
        place = generator.randrange(len(text) + 1)
        text[place : place + generator.randrange(2)] = generator.choice([*"0139.,-+e:/ t_é", ""])
        texts.add("".join(text))
    read = [pair for pair in cells(column, *([text] for text in sorted(texts))) if not pair[0].status]
    assert 100 < len(read) < 1400
    for reply, rows in generator.sample(read, 60):
        assert_same_feeds(reply, cells.expected(rows))


@pytest.mark.parametrize(
    ("column", "text", "fault"),
    [
        *(("point", text, "is not a finite number") for text in ("abc", "inf", "1e999", "1,23,456", "0x10", "1_000")),
        *(("when", text, "is not a time") for text in ("2023-02-29", "01/02/2024", "2024-01-31 24:00", "12345")),
        ("days", "03/25/2024", "is not a time"),
        ("key", ["a", "b"], "is a list"),
        *(("key", text, "is not UTF-8") for text in (b"caf\xe9", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80")),
    ],
)
def test_a_cell_that_training_refuses_is_refused_by_its_row_and_column(cells, column, text, fault):
    (refused, rows), (after, _) = cells(column, [None, text], [None])
    assert refused.status == BAD_INPUT
    assert refused.message.startswith(f"row 1, column '{column}': {fault}")
    assert after.counts == {"key": (0, 0)}
    with pytest.raises(DataError):
        cells.expected(rows)


def test_the_limits_of_a_cell(cells):
    texts = ["a" * 2**20, "a" * (2**20 + 1), "a" + "\u0301" * 256, "a" + "\u0301" * 257]
    faults = [reply.message.rpartition(": ")[2] for reply, _ in cells("key", *([text] for text in texts))]
    assert faults == ["", "is longer than 1 MiB", "", "has over 256 accents on one letter"]


def test_an_input_that_no_feature_makes_is_left_to_the_caller(tmp_path):
    encoder = fitted({"key": ["a", "b"], "y": [0, 1]}, Category("key", min_count=1), labels=["y"])
    program = ok.Program({"y": Fields(encoder.layout).ids + ok.input("extra", (), "int64")})
    Driver(SavedModel(program, ok.Executor("reference"), encoder), folder := tmp_path / "library")
    main = """#include "model.h"
        int main(int count, char **arguments) {
            const int64_t extra = 40; const char *cell = "b"; model_weights *weights; model_context *context;
            model_tensor inputs[MODEL_INPUTS] = {[MODEL_INPUT_EXTRA] = {&extra, MODEL_INT64, 0, {0}}}, y;
            return model_load_file(arguments[count - 1], 0, &weights, 0)
                || model_create_context(weights, 1, &context, 0)
                || model_encode(context, &cell, 1, inputs, 0) || model_run(context, inputs, &y, 0)
                ? 1 : (int)*(const int64_t *)y.data;
        }"""
    (tmp_path / "main.c").write_text(main, encoding="utf-8")
    call(*build(folder, tmp_path / "main.c"), folder / "model.weights", status=43)
