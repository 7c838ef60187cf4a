import json

import pytest

from oarlock.cli import main
from oarlock.data.synthetic import write_clicks
from tests.jobs.small_job import SCHEMA, write_job


class Command:
    """Runs `oarlock` in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, *arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        output = self._capsys.readouterr()
        assert stop.value.code == status, output.err + output.out
        return output

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").out)

    def error(self, *arguments):
        """The one message of a refusal."""
        out, err = self.run(*arguments, status=1)
        assert not out
        assert err.count("Error: ") == 1
        return err.splitlines()[-1]


@pytest.fixture
def oarlock(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def job(tmp_path):
    """100 training rows in seven batches, and 40 test rows."""
    folder = tmp_path / "点击 log" / "deepfm"
    write_clicks(folder / "train" / "part-0", 100, SCHEMA, seed=1)
    write_clicks(folder / "test" / "part-0", 40, SCHEMA, seed=2)
    return write_job(folder)
