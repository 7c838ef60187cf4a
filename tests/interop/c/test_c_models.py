"""A C program gives the scores that the trained model gives."""

import numpy as np
import pytest

import oarlock as ok
from oarlock import models, nn
from oarlock.features import Category, History, Multi, Number, Time
from oarlock.jobs.tables import TableJob, train_table
from oarlock.runtime import Engine
from tests.features.rows import visits
from tests.interop.c.programs import ARM, EVERYTHING, Driver, build, call, model_of
from tests.models import test_beyond_ranking, test_zoo

MULTITASK = ("shared_bottom", "mmoe", "ple", "esmm")
SIZES = test_zoo.SIZES | test_beyond_ranking.SIZES
# All units of narrower layers may die, which would make any export agree.
SIZES |= {name: {"expert": (24,), "tower": (16,)} for name in ("mmoe", "ple")} | {"shared_bottom": {"bottom": (24,)}}
ON_ARM = {"xdeepfm": "linux-armv7", "din": "linux-arm64", "two_tower": "linux-armv7"}
KEYS = [Category("city", side="user"), Category("item_id", side="item"), Multi("tags")]
HISTORY = History("item_history", of="item_id")


def trained(name):
    features = [*KEYS, HISTORY, *([] if name.startswith("ncf") else [Number("price"), Time("when")])]
    table, labels = visits(400), "item_id" if name in models.RETRIEVERS else "click"
    if name in MULTITASK:
        table, labels = table.append_column("buy", [table["click"].to_numpy() * (np.arange(400) % 2)]), ["click", "buy"]
    options = {"model_options": SIZES[name], "epochs": 1, "batch_size": 64, "learning_rate": 0.02, "average": 0}
    job = TableJob(table, labels, features=features, infer=False, model=name, **options)
    model, generator = train_table(job, engine=Engine("reference"), progress=False).model, np.random.default_rng(0)
    for weight in ok.parameters(*model.program.results):  # So few steps leave all scores nearly equal.
        model.executor.scope[weight.name] += generator.normal(0, 0.2, weight.shape)
    return model


@pytest.mark.parametrize("name", [*models.ZOO, *models.RETRIEVERS])
def test_raw_rows_score_the_same_for_every_model_of_the_zoo(tmp_path, name):
    model, table = trained(name), visits(1000, seed=1)
    batches = [table[:count].to_pydict() for count in (1, 1000)]
    batches[1]["city"][::7] = ["Atlantis"] * 143
    expected = [model.score(batch) for batch in batches]
    assert expected[1][next(each for each in expected[1] if each != "items")].std() > 5e-4
    for target in ["host", *(each for each in ARM if EVERYTHING or each == ON_ARM.get(name))]:
        driver = Driver(model, tmp_path / target, target)
        for reply, scores in zip(driver.ask(*map(driver.rows, batches), threads=2), expected, strict=True):
            found = model.encoder.with_item_keys(reply.outputs)
            assert found.keys() == scores.keys(), reply.message
            for output in scores.keys() - {"items"}:
                np.testing.assert_allclose(found[output], scores[output], 0, 1e-5, err_msg=target, strict=True)
            if "items" in scores:  # Two items whose scores are a rounding apart may change places.
                assert (found["items"] == scores["items"]).mean() > 0.995


def lenet(rows, generator):
    images = ok.input("images", ("batch", 1, 28, 28))
    return {"classes": nn.softmax(models.lenet(images))}, {"images": generator.random((rows, 1, 28, 28), np.float32)}


def lstm(rows, generator):
    words = ok.ragged_input("words", (), "int64")
    steps, state = nn.LSTM(12, layers=2, bidirectional=True)(words.map(nn.Embedding(50, 9)))
    offsets = np.cumsum([0, 4, *generator.integers(7, size=rows - 1)])
    feeds = {"words.rows": generator.integers(50, size=offsets[-1]), "words.offsets": offsets}
    return {"score": nn.sigmoid(nn.Linear(1)(state[-2])), "steps": steps.rows}, feeds


@pytest.mark.parametrize("target", ["host", *ARM])
@pytest.mark.parametrize("network", [lenet, lstm])
def test_networks_of_tensors_score_the_same(tmp_path, network, target):
    generator = np.random.default_rng(0)
    with ok.namespace():
        model = model_of(network(1, generator)[0])
    most = 1000 if target == "host" or network is lstm or EVERYTHING else 5  # qemu multiplies floats in software.
    with ok.namespace():
        batches = [network(rows, generator)[1] for rows in (1, most)]
    driver = Driver(model, tmp_path / "library", target)
    for reply, feeds in zip(driver.ask(*map(driver.tensors, batches), threads=2), batches, strict=True):
        for name, expected in model.predict(feeds).items():
            np.testing.assert_allclose(reply.outputs[name], expected, 0, 1e-5, strict=True)


def test_the_example_of_rows_names_items_and_reports_unseen_keys(tmp_path):
    model, folder = trained("mind"), tmp_path / "library"
    ok.export(model, folder, "c")
    rows = visits(4, seed=2).to_pydict() | {"city": ["Oslo", "Atlantis", "東京", "Lima"]}
    lines = zip(*(rows[name] for name in model.encoder.spec.columns), strict=True)
    text = "\ufeff" + "".join("\t".join(str(cell or "") for cell in line) + "\r\n" for line in lines)
    example = *build(folder, folder / "example_rows.c"), folder / "model.weights"
    done, expected = call(*example, input=text.encode()), model.score(rows)
    cells = np.array([line.split("\t") for line in done.stdout.decode().splitlines()])
    found = dict(zip(model.program.outputs, np.split(cells, 2, axis=1), strict=True))
    assert found["items"].tolist() == expected["items"].tolist()
    np.testing.assert_allclose(found["scores"].astype(float), expected["scores"], 0, 1e-5)
    assert done.stderr == b"city: 25.0% unseen\n"
    assert call(*example, input=b"Oslo\n", status=1).stderr == b"line 1: has the wrong number of cells\n"
