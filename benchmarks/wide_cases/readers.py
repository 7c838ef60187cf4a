"""Each reader, from a file in the page cache to typed arrays."""

import gzip
import struct
from collections import deque
from functools import partial

import numpy as np
import PIL.Image
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import vowpalwabbit
from sklearn.datasets import load_svmlight_file

from oarlock import data, interop
from oarlock.data.synthetic import write_clicks
from oarlock.data.tables import as_key_lists, as_keys, as_number_lists, as_numbers, as_times, open_table
from wide_cases.harness import OURS, case
from wide_cases.samples import KEYS, NUMBERS, keys, lists, log

LOG = dict.fromkeys(["click", *NUMBERS], as_numbers) | dict.fromkeys(KEYS, as_keys)
drain = partial(deque, maxlen=0)


def table_reader(path, conversions):
    def read():
        for chunk in open_table(path).chunks():
            for name, convert in conversions.items():
                convert(chunk, name)

    return read


def delimited_sides(path, conversions, schema, separator=","):
    """The peers are told the types."""
    parsing, types = pyarrow.csv.ParseOptions(delimiter=separator), pyarrow.csv.ConvertOptions(column_types=schema)
    polars_types = pl.from_arrow(schema.empty_table()).schema
    return {
        OURS: table_reader(path, conversions),
        "PyArrow": lambda: pyarrow.csv.read_csv(path, parse_options=parsing, convert_options=types),
        "Polars": lambda: pl.read_csv(path, separator=separator, schema=polars_types),
    }


@case(300, 20_000)
def tsv(folder, rows):
    """Oarlock also works out the layout, trims cells, and brings keys and numbers to one spelling."""
    pl.from_arrow(log(rows)).write_csv(path := folder / "log.tsv", separator="\t")
    yield delimited_sides(path, LOG, log(rows).schema, "\t")


@case(300, 10_000)
def gzipped_csv(folder, rows):
    """As for TSV."""
    (path := folder / "log.csv.gz").write_bytes(gzip.compress(pl.from_arrow(log(rows)).write_csv().encode(), 1))
    yield delimited_sides(path, LOG, log(rows).schema)


@case(300, 20_000)
def quoted_csv(folder, rows):
    """As for TSV, with times, accents, quoted commas and CRLF."""
    random = np.random.default_rng(0)
    columns = {
        "when": random.integers(1.6e12, 1.7e12, rows).astype("datetime64[ms]").astype("datetime64[s]"),
        "title": keys(random, rows, 'Café, "small" '),
        "price": random.normal(size=rows),
    }
    table = pa.table(columns).cast(pa.schema({"when": pa.timestamp("ms"), "title": pa.string(), "price": pa.float64()}))
    pl.from_arrow(table).write_csv(path := folder / "a.csv", line_terminator="\r\n", datetime_format="%F %T")
    yield delimited_sides(path, {"when": as_times, "title": as_keys, "price": as_numbers}, table.schema)


@case(150, unit="columns")
def wide_csv(folder, columns):
    """As for TSV."""
    values = np.random.default_rng(0).normal(size=(columns, 1500)).round(4)
    table = pa.table({f"x{place}": column for place, column in enumerate(values)})
    pl.from_arrow(table).write_csv(path := folder / "wide.csv")
    yield delimited_sides(path, dict.fromkeys(table.column_names, as_numbers), table.schema)


def json_sides(folder, table, conversions):
    (frame := pl.from_arrow(table)).write_ndjson(path := folder / "log.jsonl")
    types = pyarrow.json.ParseOptions(explicit_schema=table.schema)
    return {
        OURS: table_reader(path, conversions),
        "PyArrow": lambda: pyarrow.json.read_json(path, parse_options=types),
        "Polars": lambda: pl.read_ndjson(path, schema=frame.schema),
    }


@case(300, 10_000)
def json_lines(folder, rows):
    """The peers are told the names and types, and Oarlock finds them."""
    yield json_sides(folder, log(rows), LOG)


@case(300, 10_000)
def json_lists(folder, rows):
    """The peers are told the names and types, and Oarlock finds them."""
    random = np.random.default_rng(0)
    columns = {"tags": keys(random, 6 * rows), "values": random.random(6 * rows).round(3)}
    table = pa.table({name: lists(random, values, rows) for name, values in columns.items()})
    yield json_sides(folder, table, {"tags": as_key_lists, "values": as_number_lists})


@case(300, 20_000)
def parquet(folder, rows):
    """Oarlock has Arrow decode a part of a row group at a time, which is most of its time, and converts the values."""
    pyarrow.parquet.write_table(log(rows), path := folder / "log.parquet")
    yield {
        OURS: table_reader(path, LOG),
        "PyArrow": lambda: pyarrow.parquet.ParquetFile(path).read(),
        "Polars": lambda: pl.read_parquet(path),
    }


SLOTS = data.SlotSchema(label="click", id_slots=tuple("abcdefghi"), dense_slot="dense", dense_width=5)


def slot_peers(path):
    """They rely on every slot being in its place."""
    count = 1 + SLOTS.dense_width + len(SLOTS.id_slots)
    types = [pl.Float32] * (1 + SLOTS.dense_width) + [pl.Int64] * len(SLOTS.id_slots)
    schema = {
        f"{role}{place}": each for place in range(count) for role, each in (("k", pl.String), ("v", types[place]))
    }

    def read():
        text = path.read_bytes().replace(b":", b" ")
        return pl.read_csv(text, has_header=False, separator=" ", schema=schema).select("^v.*$")

    return {"Polars": read}


@case(300, 20_000)
def slot_text(folder, rows):
    write_clicks(path := folder / "part-0", rows, SLOTS, seed=0)
    yield {OURS: lambda: drain(data.SlotReader(path, SLOTS, 1000))} | slot_peers(path)


@case(300, 10_000)
def slot_table(folder, rows):
    """Polars relies on every slot being in its place, and Oarlock finds their names."""
    write_clicks(path := folder / "part-0", rows, SLOTS, seed=0)
    conversions = {"click": as_numbers, "dense": as_number_lists} | dict.fromkeys(SLOTS.id_slots, as_keys)
    yield {OURS: table_reader(path, conversions)} | slot_peers(path)


def write_pairs(path, start, names, values):
    """A line for each row of `names` and `values`."""
    pairs = pc.binary_join_element_wise(*(pa.array(each.ravel()).cast(pa.string()) for each in (names, values)), ":")
    lines = pc.binary_join(pa.ListArray.from_arrays(np.arange(0, names.size + 1, names.shape[1]), pairs), " ")
    path.write_text("".join(f"{start} {line}\n" for line in lines.to_pylist()), encoding="utf-8")
    return path


def pair_peers(folder, names, values, path=None, **options):
    """Vowpal Wabbit parses its own spelling of the rows, and keeps nothing."""
    own = write_pairs(folder / "rows.vw", "1 |", names, values)
    peers = {"Vowpal Wabbit": lambda: vowpalwabbit.Workspace(arg_list=["--quiet", "--noop", f"-d{own}"]).finish()}
    return peers | ({"scikit-learn": lambda: load_svmlight_file(path, **options)} if path else {})


def dense_pairs(rows):
    return np.tile(np.arange(1, 38), (rows, 1)), np.random.default_rng(0).random((rows, 37)).round(5)


@case(300, 4000)
def libsvm_dense(folder, rows):
    """The peers do not make columns."""
    path = write_pairs(folder / "rows.libsvm", "1", *(pairs := dense_pairs(rows)))
    conversions = dict.fromkeys(["label", *map(str, range(1, 38))], as_numbers)
    yield {OURS: table_reader(path, conversions)} | pair_peers(folder, *pairs, path)


@case(300, 4000)
def libsvm_sparse(folder, rows):
    random = np.random.default_rng(0)
    pairs = random.integers(1, 9000, (rows, 29)).cumsum(1), random.random((rows, 29)).round(3)
    path = write_pairs(folder / "rows.libsvm", "1", *pairs)
    conversions = {"label": as_numbers, "index": as_key_lists, "value": as_number_lists}
    yield {OURS: table_reader(path, conversions)} | pair_peers(folder, *pairs, path)


@case(300, 4000)
def libffm(folder, rows):
    """Vowpal Wabbit's rows have no fields."""
    ids, ones = np.random.default_rng(0).integers(0, 10**6, (rows, 21)), np.ones((rows, 21), int)
    names = np.strings.add([f"{field}:" for field in range(21)], ids.astype(str))
    path = write_pairs(folder / "rows.ffm", "1", names, ones)
    conversions = {"label": as_numbers} | dict.fromkeys(map(str, range(21)), as_keys)
    yield {OURS: table_reader(path, conversions)} | pair_peers(folder, ids, ones)


@case(300, 3000)
def letor(folder, rows):
    """The peers do not make a dense table."""
    path = write_pairs(folder / "rows.txt", "2 qid:7", *(pairs := dense_pairs(rows)))
    yield {OURS: lambda: data.read_letor(path)} | pair_peers(folder, *pairs, path, query_id=True)


@case(100, 6000, unit="images")
def idx(folder, images):
    """NumPy is told the shape."""
    pixels = np.random.default_rng(0).integers(0, 256, (images, 31, 31), np.uint8)
    (path := folder / "images").write_bytes(struct.pack(">4B3I", 0, 0, 8, 3, *pixels.shape) + pixels.tobytes())
    yield {OURS: lambda: data.read_idx(path), "NumPy": lambda: np.fromfile(path, np.uint8, offset=16)}


@case(10_000, 300_000, unit="pixels")
def image(folder, pixels):
    """Pillow alone does not look for an EXIF turn, or make an array of the whole image."""
    height = int((pixels * 3 / 4) ** 0.5)
    coarse = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8))
    coarse.resize((height * 4 // 3, height)).save(path := folder / "photo.jpg")

    def pillow():
        with PIL.Image.open(path) as photo:
            small = photo.resize((96, 72), PIL.Image.Resampling.BICUBIC).crop((16, 4, 80, 68))
        return (np.asarray(small).transpose(2, 0, 1).astype(np.float32, order="C") - 120) / 60

    yield {OURS: lambda: data.images.prepare(data.images.load(path), 72, 64, mean=120, std=60), "Pillow": pillow}


def vectors_frame(words):
    vectors = np.random.default_rng(0).normal(size=(words, 75)).astype(np.float32).round(5)
    return pl.DataFrame(vectors).insert_column(0, pl.Series("word", [f"wörd{place}" for place in range(words)]))


@case(100, 2000, unit="words")
def word_vectors(folder, words):
    """Polars is told the width, and makes no dictionary of the words."""
    options = {"separator": " "}
    (frame := vectors_frame(words)).write_csv(path := folder / "vectors.txt", include_header=False, **options)

    def polars():
        read = pl.read_csv(path, has_header=False, quote_char=None, schema=frame.schema, **options)
        return read["word"].to_list(), read.drop("word").to_numpy(order="c")

    yield {
        OURS: lambda: interop.read_word2vec(path),
        "Polars": polars,
        "NumPy": lambda: np.loadtxt(path, np.float32, usecols=range(1, 76), encoding="utf-8"),
    }


@case(100, 2000, unit="words")
def writing_word_vectors(folder, words):
    """Oarlock also flushes the file to disk, and renames it into place."""
    frame = vectors_frame(words)
    vectors = interop.WordVectors(frame["word"], frame.drop("word").to_numpy(order="c"))
    yield {
        OURS: lambda: vectors.write_word2vec(folder / "ours.txt"),
        "Polars": lambda: frame.write_csv(folder / "theirs.txt", include_header=False, separator=" "),
    }


@case(300, 20_000, unit="lines")
def text_lines(folder, rows):
    """Python alone has no limit on a line's length."""
    pl.from_arrow(log(rows)).write_csv(path := folder / "lines.txt")

    def python():
        with path.open(encoding="utf-8") as file:
            drain(line.removesuffix("\n") for line in file)

    yield {OURS: lambda: drain(data.text_lines(path)), "Python": python}


@case(300, 3000)
def shards(folder, rows):
    """Oarlock also checks each file's SHA-256, which alone takes about as long, and keeps each value's type."""
    arrays = {"x": np.random.default_rng(0).random((rows, 50), np.float32), "y": np.arange(rows)}
    data.write_shards(data.Reader(arrays), folder / "set", samples_per_shard=1000)
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(arrays["x"].ravel(), 50), "y": arrays["y"]})
    with pa.ipc.new_file(path := folder / "plain.arrow", table.schema) as file:
        file.write_table(table, 1000)

    def arrow():
        for batch in pa.ipc.open_file(path).read_all().to_batches():
            columns = batch["x"].flatten().to_numpy().reshape(-1, 50), batch["y"].to_pylist()
            drain({"x": x, "y": y} for x, y in zip(*columns, strict=True))

    yield {OURS: lambda: drain(data.read_shards(folder / "set")), "PyArrow": arrow}


@case(300, 30_000)
def shuffled_arrays(folder, rows):
    """Oarlock also seeds each epoch and fingerprints the arrays, so that a run can resume."""
    random = np.random.default_rng(0)
    arrays = {"x": random.random((rows, 45), np.float32), "y": np.arange(rows)}
    batches = data.ArrayBatches(arrays, 96, shuffle=True)

    def numpy():
        order = random.permutation(rows)
        drain({name: x.take(order[at : at + 96], 0) for name, x in arrays.items()} for at in range(0, rows, 96))

    yield {OURS: lambda: drain(batches), "NumPy": numpy}
