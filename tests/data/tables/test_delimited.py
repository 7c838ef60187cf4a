import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from oarlock.data.tables import as_numbers, open_table
from oarlock.errors import DataError

CLEAN = "id,city,price\n007,Oslo,1.5\n8,,2\n9007199254740993,Köln,\n"
ROWS = [
    {"id": "007", "city": "Oslo", "price": "1.5"},
    {"id": "8", "city": None, "price": "2"},
    {"id": "9007199254740993", "city": "Köln", "price": None},
]
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mark": "\ufeff" + CLEAN,
    "unended": CLEAN[:-1],
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "empty cells": CLEAN.replace("\n", "\n,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaced quotes": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "title": "Sales report\nMarch, 2024\n\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "joined": CLEAN.replace("8,,", "\ufeffid,city,price\n8,,"),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "trailing in rows only": CLEAN.replace("\n", ",\n").replace("price,", "price"),
}


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(form, header, save, read):
    assert read(save(SAVED[form]), header=header) == ROWS


@pytest.mark.parametrize("form", SAVED)
def test_blocks_and_choice_of_columns_change_nothing(form, save, read, tiny_blocks):
    assert read(save(SAVED[form]), ["city"]) == [{"city": row["city"]} for row in ROWS]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(
    st.lists(st.lists(st.text('ab ,;"\n\té', max_size=6), min_size=3, max_size=3), max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_reads_what_the_csv_module_writes(save, tiny_blocks, rows, delimiter, line_end):
    text, expected = io.StringIO(), []
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_end)
    writer.writerow(["n", "x", "y", "z"])
    for number, row in enumerate(rows):
        expected.append((text.getvalue().count("\n") + 1, [str(number), *(cell.strip() or None for cell in row)]))
        writer.writerow([number, *row])
    found = [
        (int(chunk.where(index).split()[-1]), list(row.values()))
        for chunk in open_table(save(text.getvalue()), header=True, delimiter=delimiter).chunks()
        for index, row in enumerate(chunk.batch.to_pylist())
    ]
    assert found == expected


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1,a\n2,b\n", ["c0", "c1"]),
        ("1,,x\n0,5,y\n1,6,z\n", ["c0", "c1", "c2"]),
        ("1,2\n", ["c0", "c1"]),
        ("red,no\nblue,yes\ngreen,no\n", ["c0", "c1"]),
        ("user,item\nu1,i7\nu2,i9\n", ["user", "item"]),
        ("colour,liked\n" + "red,no\nblue,yes\n" * 20, ["colour", "liked"]),
        (",a\n0,5\n1,6\n", ["c0", "a"]),
        ("a,\n0,5\n1,6\n", ["a", "c1"]),
        ("price\n1.5\n2\n", ["price"]),
        ("a;b\n1,5;2,5\n3,5;4,5\n", ["a", "b"]),
    ],
)
def test_finds_the_header(text, columns, save, read):
    assert open_table(save(text)).columns == columns
    assert len(read(save(text))) == text.count("\n") - (columns != [f"c{n}" for n in range(len(columns))])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ann,oslo\nbob,rome\n", "line 1: cannot tell .* header=True or header=False"),
        ("u1,i7\nu2,i9\n", "header=True"),
        ("id,2019,2020\n1,5,6\n2,7,8\n", "header=True"),
        ("oops,1\n2,0\n3,1\n", "header=True"),
        ("0,1,2\n5,6,7\n", "header=True"),
        ("1,5;2\n3,5;4\n", "delimiter=';'"),
        ("a,b,a\n1,2,3\n", "line 1: columns 1 and 3 are both named 'a'"),
        ("a,b\n1,2\n\n3\n4,5\n", "line 4: '3' has 1 fields, not 2.*on_bad_row"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: '3,4,5' has 3 fields, not 2"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: '1,2,3' has 3 fields, not 2"),
        ("1\n2,3\n4,5\n", "line 1: '1' has 1 fields"),
        ('a,b\n1,2\n3,"x\n4,5\n', "line 3: .* opens a quote"),
        ("a,b\n1,é\n".encode("cp1252"), "line 2: the byte 0xe9 .*encoding="),
        ("a,b\n1,2\n".encode("utf-16"), 'encoding="utf-16"'),
        ("a,b,c\nx,1,2\ny,3,4\nTotal,,6\n,,\n", "line 4: the last row holds totals"),
        ("Report,,\n1,2,3\n4,5,6\n", "header=True"),
        ("a,b\n1,2\n3,\0\n", "line 3: has a zero byte"),
        ("", "no rows"),
        ("\n \n", "no rows"),
        pytest.param("a,b\n1,2\n1," + "x" * (6 << 20), "line 3: is over the limit", id="long"),
        pytest.param("a,b\n" + "1,2\n" * 20000 + "x" * (1 << 20) + ",1\n", "line 20002: is over the", id="just long"),
    ],
)
def test_doubt_and_damage_are_named(text, message, save, read):
    with pytest.raises(DataError, match=message):
        read(save(text))


def test_options_settle_doubt(save, read):
    assert read(save("ann,oslo\nbob,rome\n"), header=True) == [{"ann": "bob", "oslo": "rome"}]
    assert len(read(save("ann,oslo\nbob,rome\n"), header=False)) == 2
    assert read(save("id,2019\n1,5\n"), header=True) == [{"id": "1", "2019": "5"}]
    assert read(save("1,5;2\n"), delimiter=";") == [{"c0": "1,5", "c1": "2"}]
    for encoding in ("utf-16", "cp1252"):
        assert read(save(CLEAN.encode(encoding)), encoding=encoding) == ROWS


def test_total_may_be_a_category(save, read):
    assert len(read(save("brand,n\nTotal,1\nShell,2\nTotal,3\n"))) == 3


def test_stray_quotes_are_kept(save, read):
    rows = read(save('n\ttitle\n1\t5" disk\n2\t"Heroes" live\n3\tthe 12"\n'))
    assert [row["title"] for row in rows] == ['5" disk', '"Heroes" live', 'the 12"']


def test_skipped_rows_are_counted_and_later_lines_stay_exact(save, tiny_blocks):
    lines = ["a,b", *(f"{n},{n}" if n % 7 else str(n) for n in range(2, 100)), '100,"open']
    table = open_table(save("\n".join(lines)), on_bad_row="skip")
    for columns in (None, ["b"]):
        chunks = list(table.chunks(columns))
        assert (sum(map(len, chunks)), table.rejected) == (84, 15)
        assert all(c.where(row).endswith(f"line {c.column('b')[row]}") for c in chunks for row in range(len(c)))


def test_a_late_word_among_numbers_is_located(save, tiny_blocks):
    chunks = open_table(save("a,b\n" + "1,2\n" * 500 + "1,twelve\n")).chunks()
    with pytest.raises(DataError, match=r"data\.csv line 502, column 'b': 'twelve' is not a finite number"):
        [as_numbers(chunk, "b") for chunk in chunks]


@pytest.mark.parametrize(
    ("name", "first", "rows", "width"),
    [
        ("criteo/test.tsv.gz", "c0", 30000, 40),
        ("avazu/train_head.csv.gz", "id", 9999, 24),
        ("census-income/census-income.test.gz", "c0", 99762, 42),
        ("california-housing/housing.csv.gz", "longitude", 20640, 10),
        ("letor-mq2008/S1.txt.gz", "label", 2933, 48),
    ],
)
def test_public_data_needs_no_options(name, first, rows, width, shared):
    table = open_table(shared / "data" / name)
    assert (table.columns[0], sum(map(len, table.chunks())), len(table.columns)) == (first, rows, width)


@pytest.mark.parametrize("cells", [["1|2|3"], ["a|b", "c", "d|e|f"]])
def test_a_lone_column_of_lists_is_not_split(tmp_path, cells):
    (path := tmp_path / "histories.csv").write_text("\n".join(["history", *cells]))
    assert [
        row["history"] for chunk in open_table(path, header=True).chunks() for row in chunk.batch.to_pylist()
    ] == cells
