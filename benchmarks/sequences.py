"""Training speed of sequence models beside PyTorch, on the sentence lengths of the Penn Treebank.

    python benchmarks/sequences.py [NAME ...]

Each model reads embedded words and is trained by Adam. Rates are words a second.
"""

import gzip
import itertools
import time
from functools import partial

import numpy as np
import torch
from common import SHARED, compared, parser_of
from torch.nn.utils import rnn

import oarlock as ok
from oarlock import nn

BATCHES = 20


def draw_batches(size, width):
    with gzip.open(SHARED / "data" / "ptb" / "ptb.train.txt.gz", "rt", encoding="utf-8") as lines:
        lengths = [len(line.split()) for line in itertools.islice(lines, BATCHES * size)]
    return [[torch.randn(length, width) for length in batch] for batch in np.reshape(lengths, (BATCHES, size))]


def flat_feeds(name, sequences):
    return {f"{name}.rows": torch.cat(sequences).numpy(), f"{name}.offsets": np.cumsum([0, *map(len, sequences)])}


def learned(words):
    """Scaled by a weight, so that the gradient of the words is needed, as it is on PyTorch's side."""
    return words * ok.Parameter("gain", words.shape[-1:], nn.init.constant(1))


def embedded_words(width, name="x"):
    return ok.ragged_input(name, (width,)).map(learned)


def oarlock_side(loss, batches, feeds=lambda batch: flat_feeds("x", batch)):
    program = ok.Program({"loss": loss}, ok.optim.Adam().updates(loss))
    return ok.Executor().compile(program), list(map(feeds, batches))


def torch_side(module, loss, prepared):
    optimizer = torch.optim.Adam(module.parameters(), fused=True)

    def step(batch):
        loss(*batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, prepared


def padded(batch):
    mask = rnn.pad_sequence([torch.ones(len(each), 1) for each in batch])
    return rnn.pad_sequence(batch).requires_grad_(), mask


def packed(batch):
    sequences = rnn.pack_sequence(batch, enforce_sorted=False)
    sequences.data.requires_grad_()
    return (sequences,)


def recurrent(kind, size, width):
    batches, x = draw_batches(size, width), embedded_words(width)
    theirs = getattr(torch.nn, kind)(width, width)
    return batches, {
        "Oarlock": oarlock_side((getattr(nn, kind)(width)(x)[0].rows ** 2).mean(), batches),
        "PyTorch padded": torch_side(
            theirs, lambda x, mask: (theirs(x)[0] * mask).square().mean(), list(map(padded, batches))
        ),
        "PyTorch packed": torch_side(theirs, lambda x: theirs(x)[0].data.square().mean(), list(map(packed, batches))),
    }


def custom_cell(size, width):
    """A cell that PyTorch has no kernel for: one gate, and layer norm. Its input product is outside the loop."""
    batches, x = draw_batches(size, width), embedded_words(width)
    from_input, from_state, norm = nn.Linear(2 * width), nn.Linear(2 * width, bias=False), nn.LayerNorm()

    def step(h, word):
        z = norm(from_input(word) + from_state(h))
        h = h + nn.sigmoid(z[:, :width]) * (ok.tanh(z[:, width:]) - h)
        return h, h

    theirs = torch.nn.ModuleList(
        [torch.nn.Linear(width, 2 * width), torch.nn.Linear(width, 2 * width, False), torch.nn.LayerNorm(2 * width)]
    )

    def loop(words, mask):
        h, outputs = words.new_zeros(size, width), []
        for projected in theirs[0](words).unbind():
            gate, candidate = theirs[2](projected + theirs[1](h)).chunk(2, 1)
            outputs.append(h := h + gate.sigmoid() * (candidate.tanh() - h))
        return (torch.stack(outputs) * mask).square().mean()

    loss = (ok.ragged_scan(step, ok.full((x.count, width), 0), x)[1].rows ** 2).mean()
    return batches, {
        "Oarlock": oarlock_side(loss, batches),
        "PyTorch": torch_side(theirs, loop, list(map(padded, batches))),
    }


def crf(size, tags):
    """PyTorch's loop has two forms: the usual logsumexp, and a matrix product of exponentials."""
    batches, x = draw_batches(size, tags), embedded_words(tags)
    theirs = torch.nn.ParameterList(torch.randn(shape) / 10 for shape in [(tags,), (tags,), (tags, tags)])
    start, end, moves = theirs

    def loop(by_products, emissions, mask):
        mask, gold = mask[..., 0], emissions.argmax(2)
        last = gold.gather(0, mask.sum(0).long()[None] - 1)[0]
        score = (emissions.gather(2, gold[..., None])[..., 0] * mask).sum(0) + start[gold[0]] + end[last]
        score = score + (moves[gold[:-1], gold[1:]] * mask[1:]).sum(0)
        (first, *rows), powers = emissions.unbind(), moves.exp()
        alpha = start + first
        for row, running in zip(rows, mask[1:, :, None].bool(), strict=True):
            if by_products:
                shift = alpha.detach().amax(1, keepdim=True)
                onward = ((alpha - shift).exp() @ powers).log() + shift
            else:
                onward = (alpha[:, :, None] + moves).logsumexp(1)
            alpha = torch.where(running, onward + row, alpha)
        return ((alpha + end).logsumexp(1) - score).mean()

    prepared = list(map(padded, batches))
    return batches, {
        "Oarlock": oarlock_side(nn.CRF()(x, x.with_rows(x.rows.argmax(1))).mean(), batches),
        "PyTorch logsumexp": torch_side(theirs, partial(loop, False), prepared),
        "PyTorch products": torch_side(theirs, partial(loop, True), prepared),
    }


def attention_decoder(size, width):
    """A GRU that reads each word and its additive attention to a source. The keys are projected outside the loop."""
    batches, x, source = draw_batches(size, width), embedded_words(width), embedded_words(width, "source")
    pairs = list(zip(batches, reversed(batches), strict=True))
    cell, attention = nn.GRUCell(width), nn.AdditiveAttention(width)

    def step(state, word, static):
        state = cell(ok.concat([word, attention(state[0], *static)], 1), state)
        return state, state[0]

    query, key, score = (
        torch.nn.Linear(width, width, False),
        torch.nn.Linear(width, width),
        torch.nn.Linear(width, 1, False),
    )
    gru = torch.nn.GRUCell(2 * width, width)

    def loop(words, mask, memory, present):
        memory, barred = memory.transpose(0, 1).contiguous(), present.permute(1, 2, 0).log()
        h, keys, outputs = words.new_zeros(size, width), key(memory), []
        for word in words.unbind():
            weights = (score((keys + query(h)[:, None]).tanh()).mT + barred).softmax(2)
            outputs.append(h := gru(torch.cat([word, (weights @ memory)[:, 0]], 1), h))
        return (torch.stack(outputs) * mask).square().mean()

    _, states = ok.ragged_scan(step, cell.zeros(x.count), x, static=[source, attention.keys(source)])
    theirs = torch.nn.ModuleList([query, key, score, gru])
    return batches, {
        "Oarlock": oarlock_side(
            (states.rows**2).mean(), pairs, lambda pair: flat_feeds("x", pair[0]) | flat_feeds("source", pair[1])
        ),
        "PyTorch": torch_side(theirs, loop, [(*padded(words), *padded(memory)) for words, memory in pairs]),
    }


def transformer(size, width, heads, layers):
    """Both sides pad each batch to its longest sentence, and have no dropout."""
    batches, present = draw_batches(size, width), ok.input("present", ("batch", "steps"), "bool")
    x = learned(ok.input("x", ("batch", "steps", width)))
    for _ in range(layers):
        x = nn.TransformerBlock(heads, 4 * width, dropout=0)(x, present)
    theirs = torch.nn.ModuleList(
        torch.nn.TransformerEncoderLayer(width, heads, 4 * width, 0, batch_first=True) for _ in range(layers)
    )

    def encode(words, mask):
        for block in theirs:
            words = block(words, src_key_padding_mask=~mask)
        return (words.relu() * mask[..., None]).mean()

    prepared = [
        (words.detach().transpose(0, 1).contiguous().requires_grad_(), mask[..., 0].T.contiguous().bool())
        for words, mask in map(padded, batches)
    ]
    loss = ok.where(present[..., None], nn.relu(x), 0).mean()
    return batches, {
        "Oarlock": oarlock_side(
            loss, prepared, lambda pair: {"x": pair[0].detach().numpy(), "present": pair[1].numpy()}
        ),
        "PyTorch": torch_side(theirs, encode, prepared),
    }


MODELS = {
    "lstm-256": lambda: recurrent("LSTM", 64, 256),
    "lstm-100": lambda: recurrent("LSTM", 16, 100),
    "gru-256": lambda: recurrent("GRU", 64, 256),
    "gru-100": lambda: recurrent("GRU", 16, 100),
    "custom-cell": lambda: custom_cell(32, 128),
    "crf-23": lambda: crf(32, 23),
    "crf-45": lambda: crf(64, 45),
    "attention-decoder": lambda: attention_decoder(32, 128),
    "transformer": lambda: transformer(32, 128, heads=4, layers=2),
}


def seconds(step, batches):
    time.sleep(0.05)  # Lets the other side's threads stop spinning.
    started = time.perf_counter()
    for batch in batches:
        step(batch)
    return time.perf_counter() - started


def main():
    parser = parser_of(__doc__, MODELS)
    torch.set_flush_denormal(True)
    for name in parser.parse_args().parts:
        batches, sides = MODELS[name]()
        words = sum(len(sentence) for batch in batches for sentence in batch)
        best = np.min([[seconds(*side) for side in sides.values()] for _ in range(4)], 0)
        rates = dict(zip(sides, words / best, strict=True))
        print(f"{name}: {compared(rates.pop('Oarlock'), rates)}", flush=True)


if __name__ == "__main__":
    main()
