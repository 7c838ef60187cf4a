import bz2
import gzip
import io
import json
import lzma
import os
import subprocess
import sys
import threading
import zipfile
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oarlock import data
from oarlock.data.tables import as_key_lists, as_keys, blocks, open_table
from oarlock.errors import DataError

TEXT = b"a,b\n" + b"".join(b"%d,x\n" % n for n in range(300))
ROWS = [{"a": str(n), "b": "x"} for n in range(300)]
IDS = [2**24, 2**24 + 1, None, 2**53, 2**53 + 1]


def parquet(columns, **options):
    pq.write_table(pa.table(columns), sink := io.BytesIO(), **options)
    return sink.getvalue()


def zipped(contents):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", contents)
    return sink.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
    "zst": partial(pa.compress, codec="zstd", asbytes=True),
    "lz4": partial(pa.compress, codec="lz4", asbytes=True),
}
SOURCES = {
    "csv": lambda save: save("id,y\n" + "".join(f"{n or ''},1\n" for n in IDS)),
    "jsonl": lambda save: save("".join(json.dumps({"id": n}) + "\n" for n in IDS), "a.jsonl"),
    "slots": lambda save: save("".join(f"y:1 id:{n or ''}\n" for n in IDS), "part-0"),
    "parquet": lambda save: save(parquet({"id": IDS}), "part-0"),
    "arrow": lambda _: pa.table({"id": IDS}),
    "arrow stream": lambda _: pa.table({"id": IDS}).to_reader(2),
    "pandas": lambda _: pd.DataFrame({"id": pd.array(IDS, "Int64")}, index=list("abcde")),
    "pandas objects": lambda _: pd.DataFrame({"id": pd.Series([n or np.nan for n in IDS], dtype=object)}),
    "pandas categories": lambda _: pd.DataFrame({"id": pd.Categorical([n and str(n) for n in IDS])}),
    "polars": lambda _: pl.DataFrame({"id": IDS}),
    "polars text": lambda _: pl.DataFrame({"id": IDS}).cast(pl.String),
    "polars categories": lambda _: pl.DataFrame({"id": IDS}).cast(pl.String).cast(pl.Categorical),
    "polars lists": lambda _: pl.DataFrame({"id": [[str(n)] if n else [] for n in IDS]}),
    "dict": lambda _: {"id": IDS},
    "mixed": lambda _: {"id": [float(IDS[0]), str(IDS[1]), np.nan, *IDS[3:]]},
}


@pytest.mark.parametrize("source", SOURCES)
def test_large_integers_stay_distinct_beside_nulls(source, save):
    table = open_table(SOURCES[source](save))
    for _ in range(2):
        (chunk,) = table.chunks(["id"])
        assert as_keys(chunk, "id").to_pylist() == [n and str(n) for n in IDS]
        assert as_key_lists(chunk, "id").to_pylist() == [[str(n)] if n else [] for n in IDS]
    assert table.stored_bytes > 0
    assert table.fingerprint == open_table(table).fingerprint


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_files(ending, save, read):
    packed = PACKERS[ending](TEXT)
    assert read(save(packed, f"data.csv.{ending}")) == ROWS
    assert read(save(PACKERS[ending](TEXT.decode().encode("utf-16")), f"data.{ending}"), encoding="utf-16") == ROWS
    with pytest.raises(DataError, match="truncated or damaged"):
        read(save(packed[: len(packed) // 2], f"data.csv.{ending}"))


@pytest.mark.parametrize("write", ["csv", "parquet"])
def test_files_may_order_their_columns_differently(write, save, read):
    def part(name, **columns):
        text = f"{','.join(columns)}\n{','.join(columns.values())}\n"
        return save(text if write == "csv" else parquet({k: [v] for k, v in columns.items()}), f"数据 1/{name}.{write}")

    folder = part("0", a="1", b="2").parent
    part("1", b="4", a="3")
    save("", "数据 1/_SUCCESS")
    save("", f"数据 1/2.{write}")
    assert read(folder) == read(folder / "*") == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]
    part("3", c="5", a="6")
    assert len(read(folder, ["a"])) == 3
    with pytest.raises(DataError, match=rf"3\.{write}: has no column 'b'"):
        read(folder)
    with pytest.raises(DataError, match="has no column 'z'; its columns are 'a', 'b'"):
        read(folder, ["a", "z"])


def test_places_and_fractions(save):
    path = save(parquet({"n": np.arange(70000)}, row_group_size=50000), "a.parquet")
    for source, prefix in ((path, f"{path} "), ({"n": np.arange(70000)}, "")):
        chunks = list(open_table(source).chunks())
        assert [c.where(5) for c in chunks] == [f"{prefix}row {c.column('n')[5].as_py() + 1}" for c in chunks]
        assert [c.fraction for c in chunks] == pytest.approx(np.cumsum([len(c) for c in chunks]) / 70000, rel=1e-12)
        assert chunks[1].take(np.array([9, 5])).where(1) == chunks[1].where(5)


def test_reading_stays_a_few_blocks_ahead_and_ends_its_threads(save, tiny_blocks, monkeypatch):
    table, read, check = open_table(save(TEXT)), [], blocks._checked
    monkeypatch.setattr(blocks, "_checked", lambda block, facts: read.append(block) or check(block, facts))
    threads = threading.active_count()
    chunks = table.chunks()
    assert next(chunks).fraction < 0.1
    assert threading.active_count() > threads
    chunks.close()
    assert len(read) <= 5
    assert threading.active_count() == threads


def test_fingerprints_follow_the_data(save):
    path = save(TEXT * 100)
    before = open_table(path).fingerprint
    assert before == open_table(path).fingerprint != open_table(path, header=False).fingerprint
    save(TEXT * 50 + TEXT.replace(b"x", b"y") + TEXT * 49)
    os.utime(path, (1, 1))
    assert open_table(path).fingerprint != before
    frames = [pd.DataFrame({"a": pd.Categorical([value])}) for value in "xxy"]
    first, same, other = (open_table(frame).fingerprint for frame in frames)
    assert first == same != other


def test_memory_urls(read, tmp_path):
    folder, memory = f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    memory.pipe({f"{folder}/t/0.csv.gz": gzip.compress(TEXT), f"{folder}/t/1.csv": TEXT, f"{folder}/t/_log": b"x"})
    memory.pipe(f"{folder}/a.parquet", parquet({"a": [1]}))
    assert read(f"{folder}/t") == read(f"{folder}/t/*.csv*") == ROWS * 2
    assert read(f"{folder}/a.parquet") == [{"a": 1}]
    assert open_table(f"{folder}/t").fingerprint == open_table(f"{folder}/t").fingerprint
    with pytest.raises(DataError, match="no data file matches"):
        open_table(f"{folder}/absent.csv")
    memory.rm(folder, recursive=True)


class Handler(SimpleHTTPRequestHandler):
    def copyfile(self, source, target):
        target.write(source.read(100 if "cut" in self.path else -1))


def test_web_urls(save, read, tmp_path):
    save(TEXT, "cut.csv")
    save(parquet({"a": [1]}), "a.parquet")
    save(gzip.compress(TEXT), "a.csv.gz")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        try:
            table = open_table(f"{root}/a.csv.gz?signature=1")
            assert read(table) == ROWS
            assert next(table.chunks()).where(0) == f"{root}/a.csv.gz line 2"
            assert table.fingerprint == open_table(f"{root}/a.csv.gz?signature=2").fingerprint
            assert read(f"{root}/a.parquet") == [{"a": 1}]
            with pytest.raises(DataError, match="truncated"):
                read(f"{root}/cut.csv")
            with pytest.raises(DataError, match="no such file"):
                open_table(f"{root}/absent.csv")
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"a": [1], "b": [1, 2]}, {}, "a has 1, b has 2"),
        ({"a": 1}, {}, "a is a single value"),
        ({"a": np.zeros((2, 2, 2))}, {}, "'a' cannot be read"),
        ({}, {}, "no columns"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "both named 'a'"),
        (np.zeros(3), {}, "cannot read rows from a ndarray"),
        ("absent.csv", {}, "no such file"),
        ("a.csv", {"format": "xls"}, "format must be one of"),
        ("a.csv", {"on_bad_row": "warn"}, "on_bad_row must be"),
        ("a.csv", {"delimiter": "::"}, "one ASCII character"),
        ("a.csv", {"encoding": "klingon"}, "no encoding"),
    ],
)
def test_mistakes_are_named(source, options, message):
    with pytest.raises(DataError, match=message):
        open_table(source, **options)


def test_damaged_parquet(save, read):
    with pytest.raises(DataError, match=r"a\.parquet: cannot be read"):
        read(save(parquet({"a": IDS})[:-20], "a.parquet"))


def test_importing_oarlock_leaves_the_slow_libraries_alone():
    code = "import sys, oarlock; print(*{'pyarrow', 'fsspec', 'pandas', 'numba', 'tarfile'} & set(sys.modules))"
    assert not subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip()


def test_every_reader_is_found_on_first_use():
    assert all(getattr(data, name) for name in data.__all__)
    assert data.open_table is open_table


def test_gzip_of_several_members_is_read_whole_or_refused(save, read):
    text = b"a,b\n" + b"".join(b"%d,%d\n" % (n, n * n) for n in range(60))
    first, expected = gzip.compress(text[:99]), read(save(text))
    whole = first + gzip.compress(text[99:])
    assert read(save(whole, "data.csv.gz")) == read(save(whole + bytes(9), "data.csv.gz")) == expected
    cut = [whole[:end] for end in range(1, len(whole)) if end != len(first)]
    flipped = [whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*cut, *flipped, whole + b"more"]:
        try:
            assert gzip.decompress(damaged) == text  # Nothing checks a header's time.
        except (EOFError, OSError, zlib.error):
            with pytest.raises(DataError, match="truncated or damaged"):
                read(save(damaged, "data.csv.gz"))
