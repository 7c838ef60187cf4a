"""Translates German to English with attention. One step function both trains the decoder and drives its beam search.

The folder is Multi30k's data/task1/raw. Scoring needs `pip install sacrebleu`.

    python examples/translate.py multi30k --out translations.txt
"""

import argparse
import gzip
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import oarlock as ok
from oarlock import nn, optim

try:
    import sacrebleu
except ImportError:
    sys.exit("Error: scoring the translations needs sacreBLEU: pip install sacrebleu")

MARKS = ("<start>", "<end>", "<unknown>")
START, END, UNKNOWN = range(len(MARKS))
BATCH_SIZE, DROPOUT = 64, 0.2


def read_lines(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [line.strip() for line in lines]


def tokens(line):
    return re.findall(r"\w+(?:[-']\w+)*|\S", line.lower())


class Vocabulary:
    """The words that `lines` have more than once."""

    def __init__(self, lines):
        counts = Counter(word for line in lines for word in tokens(line))
        self.words = [*MARKS, *(word for word, count in counts.items() if count > 1)]
        self.ids = {word: number for number, word in enumerate(self.words)}

    def encode(self, lines):
        return [np.array([*(self.ids.get(word, UNKNOWN) for word in tokens(line)), END]) for line in lines]

    def decode(self, ids):
        return re.sub(r" ([.,;:!?])", r"\1", " ".join(self.words[number] for number in ids))


class Batches:
    """Lists of sentences by name, in a new order for each epoch."""

    def __init__(self, **sentences):
        self.sentences, self.random = sentences, np.random.default_rng(0)
        self.count = len(sentences["source"])

    def __len__(self):
        return -(-self.count // BATCH_SIZE)

    def __iter__(self):
        for chosen in np.array_split(self.random.permutation(self.count), len(self)):
            yield {name: [column[row] for row in chosen] for name, column in self.sentences.items()}


def build(source_size, target_size, width):
    """The loss, and the best translations."""
    source, target = (ok.ragged_input(name, (), "int64") for name in ("source", "target"))
    small, drop = nn.init.normal(0.1), nn.Dropout(DROPOUT)
    vectors = source.map(nn.Embedding(source_size, width, weight_init=small)).map(drop)
    encoded, _ = nn.GRU(width // 2, bidirectional=True)(vectors)

    embed = nn.Embedding(target_size, width, weight_init=small)
    bias = ok.Parameter("word_bias", (target_size,), nn.init.constant(0))
    cell, attention, mix = nn.GRUCell(width), nn.AdditiveAttention(width // 2), nn.Linear(width)
    first = [ok.tanh(nn.Linear(width)(encoded.mean())), encoded.mean()]
    static = [encoded, attention.keys(encoded)]

    def step(state, word, static):
        hidden, context = state
        [hidden] = cell(ok.concat([word, context], 1), [hidden])
        context = attention(hidden, *static)
        return [hidden, context], ok.concat([hidden, context], 1)

    def readout(outputs):
        return drop(ok.tanh(mix(outputs))) @ embed.weight.T + bias

    def known_words_only(scores, prefixes):
        return ok.where(ok.arange(target_size) == UNKNOWN, -np.inf, scores)

    _, outputs = ok.ragged_scan(step, first, target.shifted(1, fill=START).map(embed).map(drop), static=static)
    search = {"start": START, "end": END, "max_length": 50, "length_penalty": 1, "adjust": known_words_only}
    found = nn.beam_search(step, first, static=static, embed=embed, readout=readout, **search)
    return nn.cross_entropy(readout(outputs.rows), target.rows).mean(), found.best


def translate(executor, best, sentences):
    search = executor.compile(ok.Program(best.outputs("best")))
    for at in range(0, len(sentences), BATCH_SIZE):
        yield from ok.sequences_of(search({"source": sentences[at : at + BATCH_SIZE]}), "best")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--width", type=int, default=256, help="an even number")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--out", type=Path, help="a file for the test set's translations")
    options = parser.parse_args(arguments)

    train, validation, test = (
        {language: read_lines(options.folder / f"{part}.{language}.gz") for language in ("de", "en")}
        for part in ("train", "val", "test_2016_flickr")
    )
    german, english = Vocabulary(train["de"]), Vocabulary(train["en"])
    batches = Batches(source=german.encode(train["de"]), target=english.encode(train["en"]))

    loss, best = build(len(german.words), len(english.words), options.width)
    optimizer = optim.Adam(optim.schedules.linear(4e-3, options.epochs * len(batches)), clip_norm=1)
    trainer = ok.Trainer(loss, optimizer, threads=options.threads)
    trainer.fit(batches, options.epochs)

    bleu = sacrebleu.BLEU(lowercase=True)
    for title, pairs in {"Validation": validation, "Test": test}.items():
        lines = [english.decode(ids) for ids in translate(trainer.predictor(), best, german.encode(pairs["de"]))]
        print(f"{title} BLEU: {bleu.corpus_score(lines, [pairs['en']]).score:.1f}")
    print(f"sacreBLEU: {bleu.get_signature()}")
    if options.out:
        options.out.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except (ok.errors.OarlockError, OSError) as error:
        sys.exit(f"Error: {error}")
