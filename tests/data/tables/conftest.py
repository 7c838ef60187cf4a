import pytest

from oarlock.data.tables import blocks, open_table, table


@pytest.fixture
def save(tmp_path):
    def save(contents, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return save


@pytest.fixture
def read():
    """All the rows of a source, as dicts."""

    def read(source, columns=None, **options):
        return [row for chunk in open_table(source, **options).chunks(columns) for row in chunk.batch.to_pylist()]

    return read


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 37)
    monkeypatch.setattr(table, "_THREADED_BYTES", 0)
