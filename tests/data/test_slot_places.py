import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oarlock.data import SlotReader, SlotSchema, text_blocks
from oarlock.data.slot_places import PLACES, SlotPlaces
from oarlock.errors import DataError

SCHEMA = SlotSchema(id_slots=("1",), dense_width=1, table_rows=100)
LINES = st.one_of(
    st.sampled_from(["", " ", "\t", "\ufeff", "\ufeff ", "\x0c", "click:9"]),
    *[st.builds("{}click:1 1:{} dense_feature:0.5".format, st.sampled_from(["", " ", "\ufeff"]), st.integers(0, 99))]
    * 6,
)
FILES = st.builds(
    lambda lines, last: "".join(map("".join, lines)) + last,
    st.lists(st.tuples(LINES, st.sampled_from(["\n", "\r\n", "\r"])), max_size=9),
    LINES,
)


def outcome(batches):
    try:
        return list(batches)
    except DataError as error:
        return str(error)


@given(st.lists(FILES, min_size=1, max_size=3), st.integers(1, 5), st.sampled_from([40, 4096]))
def test_shares_parse_to_the_readers_batches_or_to_its_error(tmp_path_factory, texts, size, block):
    folder = tmp_path_factory.mktemp("parts")
    for place, text in enumerate(texts):
        (folder / f"part-{place}").write_bytes(text.encode())
    places = SlotPlaces(reader := SlotReader(folder, SCHEMA, size))

    def parsed(batch):
        shares = [places.parse({PLACES: rows}) for rows in np.array_split(batch[PLACES], 2) if len(rows)]
        return np.concatenate([share["ids"] for share in shares]).tolist(), batch.position, batch.origin

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_blocks, "BLOCK_BYTES", block)
        expected = outcome((batch["ids"].tolist(), batch.position, batch.origin) for batch in reader)
        assert outcome(map(parsed, places)) == expected


def test_a_file_that_shrinks_is_noticed(tmp_path):
    (file := tmp_path / "part").write_bytes(b"click:1 1:1 dense_feature:0\n" * 3)
    (batch,) = places = SlotPlaces(SlotReader(file, SCHEMA, 3))
    file.write_bytes(b"click:1 1:1 dense_feature:0\n")
    with pytest.raises(DataError, match="changed while in use"):
        places.parse(batch)
