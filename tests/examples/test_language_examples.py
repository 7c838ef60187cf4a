import gzip
import itertools
import re
import runpy
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

import oarlock as ok
from examples import language_model, translate, word_vectors
from oarlock import interop
from oarlock.data import datasets


def copy_first_lines(path, count, folder):
    with gzip.open(path) as lines:
        (folder / path.name).write_bytes(gzip.compress(b"".join(itertools.islice(lines, count))))


def printed_figure(capsys, title):
    return float(re.search(rf"{title}: ([\d.]+)", capsys.readouterr().out)[1])


def test_each_stream_goes_on_in_the_next_batch():
    words = list(range(1, 1208))
    vocabulary = {word: word for word in words} | {language_model.END: 0, language_model.UNKNOWN: -1}
    batches = language_model.batches(words, vocabulary)
    seen, following = (np.hstack([batch[name] for batch in batches]) for name in ("words", "following"))
    assert len(batches) > 1
    assert seen.ravel().tolist() == list(range(1200))
    assert (following == seen + 1).all()


def test_the_language_model_beats_word_frequencies(shared, tmp_path, capsys):
    for part, count in {"train": 2000, "valid": 50, "test": 300}.items():
        copy_first_lines(shared / f"data/ptb/ptb.{part}.txt.gz", count, tmp_path)
    language_model.main([str(tmp_path), "--width", "64", "--epochs", "4", "--threads", "1"])

    train, test = (language_model.read_words(tmp_path / f"ptb.{part}.txt.gz") for part in ("train", "test"))
    counts = Counter(train)
    chances = [(counts[word] or counts[language_model.UNKNOWN]) / len(train) for word in test]
    assert printed_figure(capsys, "Test perplexity") < 0.9 * np.exp(-np.log(chances).mean())


def test_translations_follow_their_sources(shared, tmp_path, capsys):
    for part, count in {"train": 3000, "val": 10, "test_2016_flickr": 200}.items():
        for language in ("de", "en"):
            copy_first_lines(shared / f"data/multi30k/{part}.{language}.gz", count, tmp_path)
    out = tmp_path / "translations.txt"
    translate.main([str(tmp_path), "--width", "160", "--epochs", "4", "--threads", "1", "--out", str(out)])

    lines = out.read_text(encoding="utf-8").splitlines()
    references = translate.read_lines(tmp_path / "test_2016_flickr.en.gz")
    matched, mismatched = (
        sacrebleu.corpus_bleu(each, [references], lowercase=True).score for each in (lines, lines[::-1])
    )
    assert printed_figure(capsys, "Test BLEU") == pytest.approx(matched, abs=0.051)
    assert matched > max(6, 1.5 * mismatched)
    assert not any(mark in line for line in lines for mark in translate.MARKS)


@pytest.mark.parametrize(("example", "module"), [("translate", "sacrebleu"), ("gan", "matplotlib.figure")])
def test_a_missing_library_comes_with_its_fix(monkeypatch, example, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match="pip install"):
        runpy.run_path(Path(translate.__file__).with_stem(example), run_name="__main__")


def test_word_vectors_are_learned_saved_and_picked(shared, tmp_path, capsys):
    for part, count in {"train": 6000, "valid": 300}.items():
        copy_first_lines(shared / f"data/ptb/ptb.{part}.txt.gz", count, tmp_path)
    (mine := tmp_path / "mine.txt").write_text("zebra\nthree\nthe\n", encoding="utf-8")
    word_vectors.main([str(tmp_path), "--out", str(out := tmp_path / "out"), f"--dictionary={mine}", "--threads=1"])

    train, validation = (datasets.imikolov(part, tmp_path, n=5)["following"] for part in ("train", "validation"))
    by_frequency = np.exp(-np.log(np.bincount(train)[validation] / len(train)).mean())
    assert printed_figure(capsys, "Validation perplexity") < 0.75 * by_frequency
    learned = interop.read_paddle_vectors(out / "embedding.w0", out / "words.txt")
    assert {"two", "four", "five", "six"} & set(word_vectors.nearest(learned, "three"))
    embed = word_vectors.started_embedding(out / "vectors.txt", ["zebra", "three", "the"])
    np.testing.assert_array_equal(ok.Executor("reference").run(embed.weight)[1:], [learned["three"], learned["the"]])
