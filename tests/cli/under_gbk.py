"""Files with CRLF, a byte-order mark, and Chinese and spaces in their names. test_locale runs this under GBK."""

import csv
import locale
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import oarlock as ok
from tests.jobs.small_job import TEXT, write_job
from tests.serve.serving import predicted, served

CITIES = ["北京", "上海", "São Paulo", "서울"]  # GBK lacks the last two.


@pytest.fixture
def windows_rules(monkeypatch):
    """Nothing may be moved, replaced or deleted while a file in it is open or mapped."""
    broken = []

    def watched(function):
        def call(*paths, **options):
            process = psutil.Process()
            held = [Path(each.path) for each in process.open_files() + process.memory_maps()]
            touched = {Path(path).absolute() for path in paths}
            broken.extend(file for file in held if touched & {file, *file.parents})
            return function(*paths, **options)

        return call

    if sys.platform == "linux":
        for module, name in ((os, "rename"), (os, "replace"), (shutil, "rmtree")):
            monkeypatch.setattr(module, name, watched(getattr(module, name)))
    yield
    assert not broken


@pytest.fixture(autouse=True)
def home(oarlock, windows_rules, tmp_path, monkeypatch):
    assert sys.platform != "linux" or locale.getencoding() == "GBK"
    (folder := tmp_path / "小 明").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("OARLOCK_CACHE", str(folder / "缓存"))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setattr("oarlock.train.tensors.MAPPED_BYTES", 64)


def write_table(name, seed, cities=CITIES, encoding="utf-8-sig"):
    generator = np.random.default_rng(seed)
    places, prices = generator.integers(len(cities), size=600), generator.integers(100, size=600)
    lines = [f"{cities[place]},{price},{place % 2}" for place, price in zip(places, prices, strict=True)]
    Path(name).write_text("\n".join(["城市,价 格,点击", *lines, ""]), encoding, newline="\r\n")
    return [{"城市": cities[place], "价 格": int(price)} for place, price in zip(places, prices, strict=True)]


def test_a_job_trains_and_resumes(oarlock, job):
    command = ["train", "-m", job, "--threads", 2]
    oarlock.run(*command, "-o", "runner.model_save_path=plain")
    write_job(job.parent, TEXT.replace('"output"', '"输 出"').replace("\n", "\r\n"), "utf-8-sig")
    for part in job.parent.glob("*/part-0"):
        part.write_text(part.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    oarlock.run(*command, "-o", "runner.epochs=1")
    assert oarlock.json(*command, "--resume", "--save-every", 2)["rows"] == 100
    assert Path("输 出/1/weights.safetensors").read_bytes() == Path("plain/1/weights.safetensors").read_bytes()
    assert len(list(Path("输 出/checkpoints").glob("*step-*"))) == 2
    assert oarlock.json("evaluate", "-m", job)["rows"]


def test_a_table_is_learned_updated_scored_exported_and_served(oarlock):
    rows = write_table("星期 一.csv", 0)
    write_table("星期 二.csv", 1, [*CITIES[:2], "深圳", "广州"], "gbk")
    command = ["train", "--data", "星期 一.csv", "--label", "点击", "--model", "lr", "--out", "模 型"]
    oarlock.run(*command, "--epochs", 1)
    oarlock.run(*command, "--epochs", 2, "--resume")
    assert oarlock.json("update", "模 型", "--data", "星期 二.csv", "--encoding", "gbk")["keys"]["城市"]["added"] == 2
    oarlock.run("shrink", "模 型", "--out", "小 模型", "--tables", "float16")
    oarlock.run("predict", "模 型", "星期 一.csv", "--out", "分 数.csv", "--keep", "城市")
    with Path("分 数.csv").open(encoding="utf-8", newline="") as file:
        written = list(csv.DictReader(file))
    assert [row["城市"] for row in written] == [row["城市"] for row in rows]
    for format, out in [("onnx", "导 出.onnx"), ("c", "导 出")] * 2:  # The second replaces the first.
        oarlock.run("export", "模 型", "--format", format, "--out", out)
    with served("模 型", "cpu") as client:
        assert predicted(client, rows)["scores"] == pytest.approx([float(row["score"]) for row in written], abs=1e-6)
        assert "城市" in client.get("/docs").text
    assert len({*np.round(ok.load("模 型").score({"城市": CITIES, "价 格": [1] * 4})["score"], 6)}) == 4


def test_what_the_console_cannot_spell_is_escaped():
    write_table("表.csv", 0)
    command = [sys.executable, "-m", "oarlock", "check", "--data", "表.csv", "--label", "城市"]
    done = subprocess.run(command, capture_output=True, encoding="locale")
    assert done.returncode == 0, done.stderr
    assert "上海" in done.stdout + done.stderr or locale.getencoding() not in ("GBK", "cp936")
