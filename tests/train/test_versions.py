import pytest

import oarlock as ok
from oarlock.errors import ModelFileError
from oarlock.train import folders
from tests.train.toy import Toy, rows


def save(path, seed):
    """Gives the scores by which the saved model can be told from others."""
    (trainer := Toy().trainer(seed=seed, backend="reference")).save(path)
    return trainer.predictor().run(Toy().score, rows(3)).tolist()


def scores(path):
    return ok.load(path, backend="reference").predict(rows(3))["score"].tolist()


def test_the_highest_number_counts(tmp_path):
    saved = {number: save(tmp_path / str(number), number) for number in (0, 9, 10)}
    for other in ("checkpoints", "011", "١٢", ".12.partial"):
        (tmp_path / other).mkdir()
    (tmp_path / "13").touch()
    assert [path.name for path in folders.versions(tmp_path)] == ["10", "9", "0"]
    assert scores(tmp_path) == saved[10] != saved[9] == scores(tmp_path / "9")
    assert folders.next_version(tmp_path) == folders.next_version(tmp_path / "0") == tmp_path / "11"


def test_a_plain_folder_is_its_own_version_0(tmp_path):
    first = save(model := tmp_path / "model", 0)
    assert folders.resolve(model).path == model
    second = save(folders.next_version(model), 1)
    assert folders.versions(model) == [model / "1", model / "0"]
    assert (scores(model / "0"), scores(model)) == (first, second)
    with pytest.raises(ModelFileError, match="holds versions of a model, up to 1"):
        save(model, 2)


def test_a_damaged_version_is_passed_over_aloud(tmp_path, capsys):
    first, _ = save(tmp_path / "0", 0), save(tmp_path / "1", 1)
    (tmp_path / "1" / folders.WEIGHTS).write_bytes(b"")
    assert scores(tmp_path) == first
    assert f"Using {tmp_path / '0'} instead" in capsys.readouterr().err
    (tmp_path / "0" / folders.GRAPH).unlink()
    with pytest.raises(ModelFileError, match="truncated or damaged"):
        scores(tmp_path)


def test_a_version_that_was_being_replaced_still_counts(tmp_path):
    _, second = save(tmp_path / "0", 0), save(tmp_path / "1", 1)
    (tmp_path / "1").rename(tmp_path / ".1.replaced")
    assert scores(tmp_path) == second
