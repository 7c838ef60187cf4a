"""Finding the best items, beam search, and ragged feeds."""

import itertools

import numpy as np
import pyarrow as pa
import torch

import oarlock as ok
from oarlock import nn
from wide_cases.harness import OURS, case
from wide_cases.samples import model_of

WIDTH, BEST = 48, 20


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def retrieval(users, interests, items):
    table, queries = normal(items, WIDTH), normal(users, interests, WIDTH)
    vectors = ok.Variable("items", table.shape, nn.init.constant(table))
    scores = nn.best_scores(ok.input("queries", ("batch", interests, WIDTH)), vectors)
    model = model_of({"items": nn.top_items(scores, BEST)[1]})
    x, w = torch.from_numpy(queries), torch.from_numpy(table)

    def pytorch():
        products = x @ w.T
        return (products.amax(1) if interests > 1 else products[:, 0]).topk(BEST).indices

    if items < 1000:  # A larger check would take the memory that the first call is to show.
        assert (model.predict({"queries": queries})["items"] == pytorch().numpy()).mean() > 0.99
    return {OURS: lambda: model.predict({"queries": queries}), "PyTorch": pytorch}


@case(700, 20_000, unit="items")
def one_user(folder, items):
    yield retrieval(1, 1, items)


@case(700, 20_000, unit="items")
def many_users(folder, items):
    yield retrieval(100, 1, items)


@case(700, 20_000, unit="items")
def several_interests(folder, items):
    yield retrieval(100, 4, items)


@case(100, 3000, unit="columns")
def top_k(folder, columns):
    """PyTorch does not say which of equal elements it picks."""
    x = normal(50, columns)
    model = model_of(dict(zip(("best", "places"), ok.top_k(ok.input("x", ("batch", columns)), 10), strict=True)))
    yield {OURS: lambda: model.predict({"x": x}), "PyTorch": lambda: torch.from_numpy(x).topk(10)}


@case(100, 3000, unit="columns")
def argsort(folder, columns):
    x, model = normal(20, columns), model_of({"places": ok.argsort(ok.input("x", ("batch", "columns")))})
    yield {
        OURS: lambda: model.predict({"x": x}),
        "PyTorch": lambda: torch.from_numpy(x).argsort(stable=True),
        "NumPy": lambda: x.argsort(kind="stable"),
    }


def beams(sentences, length, words=3000, width=96, count=5):
    """The end is made very unlikely, so that both sides take every step."""
    with ok.namespace():
        readout = nn.Linear(words, bias_init=nn.init.constant(-50.0 * (np.arange(words) == 1)))
        embed, cell = nn.Embedding(words, width), nn.GRUCell(width)

        def step(state, word):
            state = cell(word, state)
            return state, state[0]

        options = {"start": 0, "end": 1, "max_length": length, "beams": count, "embed": embed, "readout": readout}
        found = nn.beam_search(step, [ok.input("state", ("batch", width))], **options)
    model, first = model_of(found.best.outputs("best")), normal(sentences, width)
    assert len(model.predict({"state": first[:1]})["best.rows"]) == length
    layers = torch.nn.Embedding(words, width), torch.nn.GRUCell(width, width), torch.nn.Linear(width, words)

    @torch.inference_mode()
    def pytorch():
        state, starts = torch.from_numpy(first).repeat_interleave(count, 0), torch.arange(sentences)[:, None] * count
        totals = torch.tensor([0] + [-np.inf] * (count - 1)).repeat(sentences, 1)
        tokens = torch.zeros(sentences * count, 1, dtype=torch.int64)
        for _ in range(length):
            state = layers[1](layers[0](tokens[:, -1]), state)
            scores = layers[2](state).log_softmax(1).add_(totals.view(-1, 1))
            totals, places = scores.view(sentences, -1).topk(count)
            parents = (starts + places // words).flatten()
            state, tokens = state[parents], torch.cat([tokens[parents], places.view(-1, 1) % words], 1)
        return tokens[::count]

    return {OURS: lambda: model.predict({"state": first}), "PyTorch": pytorch}


@case(1, 6, unit="sentences")
def beam_search(folder, sentences):
    yield beams(sentences, 15)


@case(30, unit="steps")
def long_beam_search(folder, steps):
    yield beams(2, steps)


def bags(sequences, as_sequence, joined):
    """The mean of each sequence's embeddings."""
    random = np.random.default_rng(0)
    given = [as_sequence(random.integers(0, 1000, length)) for length in random.integers(1, 30, sequences)]
    with ok.namespace():
        model = model_of({"mean": ok.ragged_input("words", (), "int64").map(nn.Embedding(1000, 12)).mean()})
    table = torch.randn(1000, 12)

    def pytorch():
        arrays = (torch.from_numpy(each.copy()) for each in joined(given))
        return torch.nn.functional.embedding_bag(next(arrays), table, next(arrays), include_last_offset=True)

    return {OURS: lambda: model.predict({"words": given}), "PyTorch": pytorch}


def offsets_of(sequences):
    return np.fromiter(itertools.accumulate(map(len, sequences), initial=0), np.int64)


@case(4, 2000, unit="sequences")
def ragged_lists(folder, sequences):
    """PyTorch's lists are joined by PyArrow, which is told that they hold whole numbers."""

    def joined(given):
        lists = pa.array(given, pa.large_list(pa.int64()))
        return lists.values.to_numpy(), lists.offsets.to_numpy()

    yield bags(sequences, np.ndarray.tolist, joined)


@case(4, 2000, unit="sequences")
def ragged_arrays(folder, sequences):
    yield bags(sequences, np.asarray, lambda given: (np.concatenate(given), offsets_of(given)))
