from pathlib import Path

import pytest

from oarlock.errors import JobError
from oarlock.jobs.paddlerec import PaddleRecJob
from tests.jobs.small_job import SCHEMA, TEXT, XDEEPFM_KEYS, write_job


@pytest.fixture
def job(tmp_path):
    def make(text=TEXT, *overrides, folder="deepfm", model=None, encoding="utf-8"):
        return PaddleRecJob(write_job(tmp_path / folder, text, encoding), overrides, model)

    return make


def meaning(job):
    return job.task.loss.key, job.task.schema, job.epochs, job.optimizer.learning_rate, job.save_path, job.remarks()


def test_the_keys_are_followed(job):
    assert meaning(job())[1:] == (SCHEMA, 2, 0.01, Path("output"), ["Using the built-in DeepFM."])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "  \n\n"),
        "---\n" + TEXT.rstrip(),
        TEXT.replace("0.01", "1e-2"),
        TEXT.replace("epochs: 2", "epochs: '02'"),
        TEXT.replace("False", "no"),
        TEXT.replace(" [8, 4]", "\n    - 8\n    - 4"),
        TEXT.replace("  epochs: 2", "  <<: {epochs: 2}\n  model_init_path:"),
    ],
    ids=["bom", "crlf", "spaces", "marker", "exponent", "quoted", "no", "block-list", "merge"],
)
def test_spelling_changes_nothing(job, text):
    assert meaning(job(text)) == meaning(job())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs: 2", "epochs: two", "line 6: runner.epochs must be a whole number, 1 or more, not 'two'"),
        ("epochs: 2", "epochs: 0", "line 6: runner.epochs must be"),
        ("epochs: 2", "epoch: 2", r"runner.epochs is not set \(.*line 6 has runner.epoch\)"),
        ("0.01", "0,01", "line 15: .*learning_rate must be a number above 0"),
        ("0.01", "nan", "line 15"),
        ("False", "Flase", "line 4: runner.use_gpu must be True or False"),
        ("[8, 4]", "[8, -4]", "line 20: .*fc_sizes must be a list"),
        ("[8, 4]", "[[8], 4]", "line 20"),
        ("  epochs", "\tepochs", "line 6: not valid YAML"),
        ('path: "output"', r'path: "D:\models"', "line 7: .*single quotes"),
        ('path: "output"', r'path: "D:\temp\new"', "line 7: .*single quotes"),
        ("runner:", "runner: &loop\n  again: *loop", "contains itself"),
        (TEXT, "", "not a job file"),
        (TEXT, "\0", "not valid YAML"),
    ],
)
def test_a_wrong_value_is_named_with_its_line(job, old, new, message):
    with pytest.raises(JobError, match=rf"config\.yaml.*{message}"):
        meaning(job(TEXT.replace(old, new)))


def test_another_encoding_is_named(job):
    with pytest.raises(JobError, match=r"line 3: .*save it as UTF-8"):
        job(encoding="gbk")


def test_overrides_are_typed_by_their_key(job):
    overridden = job(
        TEXT.replace("[8, 4]", "[1]"),
        "hyper_parameters.fc_sizes=[8,4]",
        "hyper_parameters.optimizer.learning_rate=1e-3",
        "runner.seed=1",
        "runner.seed=7",
        r"runner.model_save_path=D:\temp\day=1 #2",
        "runner.test_data_dir=",
    )
    assert overridden.task.loss.key == job().task.loss.key
    assert (overridden.optimizer.learning_rate, overridden.seed) == (0.001, 7)
    assert overridden.save_path == Path(r"D:\temp\day=1 #2")
    assert not overridden.has_test_data


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("runner.epoch=1", r"did you mean runner\.epochs\?"),
        ("learning_rate=1", r"did you mean hyper_parameters\.optimizer\.learning_rate\?"),
        ("runner.zzz=1", "there is no key runner.zzz"),
        ("runner.epochs", "expected KEY=VALUE"),
        ("runner.epochs=1.5", "-o runner.epochs=1.5: runner.epochs must be a whole number"),
    ],
)
def test_a_wrong_override_is_named(job, pair, message):
    with pytest.raises(JobError, match=message):
        meaning(job(TEXT, pair))


@pytest.mark.parametrize(
    ("folder", "keys", "model", "title"),
    [
        ("anything", XDEEPFM_KEYS, None, "xDeepFM"),
        ("My_DeepFM2", "", None, "DeepFM"),
        ("deepfm", XDEEPFM_KEYS, None, "DeepFM"),
        ("dnn", "", "DeepFM", "DeepFM"),
    ],
)
def test_the_model_is_recognised(job, folder, keys, model, title):
    assert job(TEXT + keys, folder=folder, model=model).remarks()[0] == f"Using the built-in {title}."


def test_an_unknown_model_or_reader_is_refused_by_name(job):
    with pytest.raises(JobError, match=r"no built-in model 'fgcnn'.*--model"):
        job(folder="fgcnn")
    with pytest.raises(JobError, match="no built-in model 'flen'"):
        job(model="flen")
    with pytest.raises(JobError, match="line 3: there is no built-in reader 'my_reader'"):
        job(TEXT.replace("criteo_reader", "my_reader")).reader("train")


def test_remarks_name_what_is_ignored(job, tmp_path):
    made = job(TEXT.replace("Adam", "SGD") + XDEEPFM_KEYS, "runner.use_xpu=true", "runner.use_auc=1", folder="job")
    (tmp_path / "job" / "net.py").write_bytes(b"raise SystemExit")
    assert made.remarks() == [
        "Using the built-in xDeepFM; the Python files beside the job are not run: net.py.",
        "runner.use_xpu is True, but Oarlock has no XPU back end; running on the CPU.",
        "These keys have no effect: hyper_parameters.fc_sizes, runner.use_auc, "
        "hyper_parameters.optimizer.class (Adam is used, as in PaddleRec).",
    ]


@pytest.mark.parametrize(("model", "used"), [("din", 0.85), ("bst", 0.001)])
def test_a_rate_that_the_model_does_not_take_is_named(shared, model, used):
    path = shared / "paddlerec" / "models" / "rank" / model / "config.yaml"
    remarks = PaddleRecJob(path, ["hyper_parameters.optimizer.learning_rate=0.5"]).remarks()
    assert f"optimizer.learning_rate ({used} is used, as in PaddleRec)" in remarks[-1]
