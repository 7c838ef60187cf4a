"""Learns word vectors by predicting each word of the Penn Treebank from the four before it, and saves them.

The folder holds Mikolov's ptb.train.txt and ptb.valid.txt, gzipped or not. With --dictionary, a file of words, their
rows are picked out to start another model's embedding:

    python examples/word_vectors.py ptb --out vectors --dictionary my_words.txt
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import oarlock as ok
from oarlock import data, interop, metrics, nn, optim
from oarlock.data import datasets

CONTEXT, HIDDEN, CUTOFF = 4, 128, 50


def learn(folder, width, epochs, threads):
    """The vectors, and the validation perplexity."""
    vocabulary = datasets.imikolov_words(folder, cutoff=CUTOFF)
    train, validation = (
        datasets.imikolov(part, folder, n=CONTEXT + 1, cutoff=CUTOFF) for part in ("train", "validation")
    )
    words, following = ok.input("words", ("batch", CONTEXT), "int64"), ok.input("following", ("batch",), "int64")
    embed = nn.Embedding(len(vocabulary), width, weight_init=nn.init.normal(0.05))
    losses = nn.cross_entropy(nn.MLP([HIDDEN, len(vocabulary)])(embed(words).flatten(1)), following)

    batches = data.ArrayBatches(train, 256, shuffle=True)
    optimizer = optim.Adam(optim.schedules.linear(6e-3, epochs * len(batches)))
    trainer = ok.Trainer(losses.mean(), optimizer, [metrics.Perplexity(losses)], threads=threads)
    report = trainer.fit(batches, epochs, validation=data.ArrayBatches(validation, 1024))
    return interop.WordVectors(vocabulary, trainer.scope[embed.weight.name]), report.metrics["perplexity"]


def nearest(learned, word, count=3):
    cosines = learned.vectors @ learned[word] / np.linalg.norm(learned.vectors, axis=1)
    return [learned.words[row] for row in np.argsort(-cosines)[1 : count + 1]]


def started_embedding(path, dictionary):
    """A new model's layer. The words that the file lacks start at random."""
    start = interop.read_word2vec(path, only=dictionary).pick(dictionary).vectors
    return nn.Embedding(*start.shape, weight_init=nn.init.constant(start))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a folder for vectors.txt, embedding.w0 and words.txt")
    parser.add_argument("--dictionary", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args(arguments)
    dictionary = options.dictionary and [word for line in data.text_lines(options.dictionary) for word in line.split()]
    options.out.mkdir(parents=True, exist_ok=True)

    learned, perplexity = learn(options.folder, options.width, options.epochs, options.threads)
    print(f"Validation perplexity: {perplexity:.1f}")
    for word in filter(learned.__contains__, ("monday", "three", "could", "rose")):
        print(f"Nearest to {word}: {', '.join(nearest(learned, word))}")

    learned.write_word2vec(options.out / "vectors.txt")
    learned.write_paddle(options.out / "embedding.w0")
    (options.out / "words.txt").write_text("".join(f"{word}\n" for word in learned), encoding="utf-8")
    if dictionary:
        embed, found = started_embedding(options.out / "vectors.txt", dictionary), sum(w in learned for w in dictionary)
        print(f"{embed.weight.type} for {options.dictionary}: {found} rows start from the learned vectors")


if __name__ == "__main__":
    try:
        main()
    except (ok.errors.OarlockError, OSError) as error:
        sys.exit(f"Error: {error}")
