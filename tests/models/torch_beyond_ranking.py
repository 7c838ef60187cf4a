"""The behaviour, multi-task and retrieval models in PyTorch, from their papers, for the tests and the benchmark.

Each is a function of the weights `w`, under Oarlock's names, and of a batch's `Inputs`. Retrieval models give losses.
"""

from functools import partial
from itertools import count, takewhile

import torch
from torch.nn import functional

from tests.models.torch_zoo import affine, joined, mlp, numbered, relu_layers


class Inputs:
    """A batch with what a data loader would add to it: the row of each step, and histories padded to one length."""

    def __init__(self, batch, layout, sparse=False, training=False):
        self.batch, self.layout, self.sparse, self.training = batch, layout, sparse, training
        self.columns = {field.name: batch["ids"][:, place] for place, field in enumerate(layout.ids)}
        self.history = next((field for field in layout.lists if field.history_of), None)
        if self.history:
            self.steps, offsets = self.list(self.history)
            lengths = offsets.diff()
            self.owners = torch.repeat_interleave(lengths)
            self.padded = torch.nn.utils.rnn.pad_sequence(self.steps.split(lengths.tolist()), batch_first=True)
            self.present = torch.arange(self.padded.shape[1]) < lengths[:, None]
            self.candidates = self.columns[self.history.history_of]
            lines = zip(self.candidates.tolist(), self.steps.split(lengths.tolist()), strict=True)
            latest_first = [[candidate, *steps.tolist()[::-1]] for candidate, steps in lines]
            room = self.history.max_length + 1
            self.latest_first = torch.tensor([line + [-1] * (room - len(line)) for line in latest_first])

    def list(self, field):
        return self.batch[f"{field.name}.rows"], self.batch[f"{field.name}.offsets"]

    def look_up(self, w, ids):
        return functional.embedding(ids, w["id_vectors.weight"], sparse=self.sparse)

    def pieces(self, w, wanted=lambda field: True):
        layout, bag = self.layout, partial(functional.embedding_bag, sparse=self.sparse, include_last_offset=True)
        ids, numbers = ([at for at, field in enumerate(kind) if wanted(field)] for kind in (layout.ids, layout.numbers))
        found = [self.look_up(w, _columns(self.batch["ids"], ids)).flatten(1)] if ids else []
        for steps, offsets in map(self.list, filter(wanted, layout.lists)):
            found.append(bag(steps, w["id_vectors.weight"], offsets))
        return [*found, _columns(self.batch["dense"], numbers)] if numbers else found

    def others(self, w):
        return self.pieces(w, lambda field: field != self.history)

    @property
    def item_field(self):
        return next(field for field in self.layout.ids if field.side == "item")


def _columns(x, places):
    return x if len(places) == x.shape[1] else x[:, places]


def of_user(field):
    return field.side != "item"


def activation_unit(w, name, steps, candidates):
    x = torch.cat([steps, candidates, steps - candidates, steps * candidates], -1)
    x = affine(w, name, x)
    for layer in numbered(w, f"{name}.rest.linear"):
        x = affine(w, layer, x.sigmoid())
    return x


def din(w, x, softmax=True):
    steps, candidates = x.look_up(w, x.steps), x.look_up(w, x.candidates)
    weights = activation_unit(w, "attention_0", steps, candidates.index_select(0, x.owners))
    if softmax:
        padded = weights.new_full(x.present.shape, -1e30).masked_scatter(x.present, weights)
        weights = padded.softmax(1).masked_select(x.present)[:, None]
    return prelu_head(w, x, torch.zeros_like(candidates).index_add(0, x.owners, weights * steps))


def prelu_head(w, x, interest):
    h = joined(interest, *x.others(w))
    for place, layer in enumerate(numbered(w, "deep.linear")):
        h = functional.prelu(affine(w, layer, h), w[f"deep.prelu_{place}.weight"])
    return affine(w, "head", h)


def gru(w, cells, steps):
    """PyTorch's own GRU over (batch, steps, width). Of its second bias, only the candidate's part is not redundant."""
    weights = []
    for cell in cells:
        width = len(last := w[f"{cell}.hidden_bias"])
        matrices = w[f"{cell}.input_weight"].T, w[f"{cell}.hidden_weight"].T
        weights += [*matrices, w[f"{cell}.bias"], functional.pad(last, (2 * width, 0))]
    first = steps.new_zeros(len(cells), len(steps), width)
    return torch.gru(steps, first, weights, True, len(cells), 0.0, True, False, True)[0]


def next_item_losses(states, steps, negatives):
    """Of (batch, steps, width), for each step but the first."""
    chosen, other = ((states[:, :-1] * each[:, 1:]).sum(2) for each in (steps, negatives))
    return -functional.logsigmoid(chosen) - functional.logsigmoid(-other)


def dien_and_auxiliary(w, x, drawn=None):
    steps, candidates = x.look_up(w, x.padded), x.look_up(w, x.candidates)
    interests = gru(w, ["extractor_0.cell_0"], steps)
    scores = (interests @ (candidates @ w["attention_0.weight"])[..., None])[..., 0]
    attention = scores.masked_fill(~x.present, -1e30).softmax(1) * x.present
    cell, h = "evolution_0.cell", torch.zeros_like(candidates)
    given = interests @ w[f"{cell}.input_weight"] + w[f"{cell}.bias"]
    for from_input, a in zip(given.unbind(1), attention.unbind(1), strict=True):
        (xr, xz, xn), (hr, hz, hn) = from_input.chunk(3, 1), (h @ w[f"{cell}.hidden_weight"]).chunk(3, 1)
        update = a[:, None] * (-xz - hz).sigmoid()  # The paper's gate weighs the candidate, and PyTorch's the state.
        h = (1 - update) * h + update * (xn + (xr + hr).sigmoid() * (hn + w[f"{cell}.hidden_bias"])).tanh()
    drawn = torch.randint(x.history.rows, x.steps.shape) if drawn is None else drawn
    negatives = x.look_up(w, x.padded.masked_scatter(x.present, x.history.first_row + drawn))
    return prelu_head(w, x, h), (next_item_losses(interests, steps, negatives) * x.present[:, 1:]).sum(1)


def dien(w, x):
    return dien_and_auxiliary(w, x)[0]


def leaky_mlp(w, name, x):
    *hidden, last = numbered(w, f"{name}.linear")
    for layer in hidden:
        x = functional.leaky_relu(affine(w, layer, x))
    return affine(w, last, x)


def self_attention(w, name, x, heads, present=None, scale=None, dropout=0.0):
    inputs = (
        affine(w, f"{name}.{role}", x).unflatten(2, (heads, -1)).transpose(1, 2) for role in ("query", "key", "value")
    )
    mask = None if present is None else present[:, None, None]
    attended = functional.scaled_dot_product_attention(*inputs, mask, dropout, scale=scale)
    return affine(w, f"{name}.output", attended.transpose(1, 2).flatten(2))


def bst(w, x, heads=2, dropout=0.2):
    def added(name, h, change):
        h = h + functional.dropout(change, dropout, x.training)
        return functional.layer_norm(h, h.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    ids = x.latest_first[:, : len(w["positions_0"])]
    present, h = ids >= 0, x.look_up(w, ids.clamp(min=0)) + w["positions_0"]
    for block in numbered(w, "transformer_0", "norm_0.weight"):
        h = added(
            f"{block}.norm_0",
            h,
            self_attention(w, f"{block}.attention", h, heads, present, dropout=dropout * x.training),
        )
        widened = functional.dropout(functional.leaky_relu(affine(w, f"{block}.widen", h)), dropout, x.training)
        h = added(f"{block}.norm_1", h, affine(w, f"{block}.narrow", widened))
    return leaky_mlp(w, "deep", joined((h * present[..., None]).flatten(1), *x.others(w)))


def networks(w, name, x):
    """(networks, batch, out), from one input for all of them or from (networks, batch, in)."""
    for depth in takewhile(lambda depth: f"{name}.weight_{depth}" in w, count()):
        weight, bias = w[f"{name}.weight_{depth}"], w[f"{name}.bias_{depth}"]
        if x.ndim == 2:
            x = torch.addmm(bias.flatten(), x, weight.flatten(1)).unflatten(1, bias.shape).transpose(0, 1)
        else:
            x = torch.baddbmm(bias[:, None], x.relu() if depth else x, weight.transpose(0, 1))
    return x


def mixture(gates, experts):
    return (gates.softmax(-1).transpose(-1, -2)[..., None] * experts).sum(-3)


def towers(w, x):
    return networks(w, "towers", x)[..., 0].T


def shared_bottom(w, x):
    return towers(w, relu_layers(w, "bottom", joined(*x.pieces(w))))


def gated(w, h):
    return mixture(networks(w, "experts.gates_0", h), networks(w, "experts.shared_0", h).relu())


def mmoe(w, x):
    return towers(w, gated(w, joined(*x.pieces(w))))


def extracted(w, h):
    by_task = common = h
    for level in range(len(numbered(w, "experts.gates", "weight_0"))):
        gates, shared = (
            networks(w, f"experts.gates_{level}", by_task),
            networks(w, f"experts.shared_{level}", common).relu(),
        )
        each = gates.shape[2] - len(shared)
        own = networks(w, f"experts.own_{level}", by_task.repeat_interleave(each, 0) if level else h).relu()
        by_task = torch.stack(
            [mixture(gate, torch.cat([its, shared])) for gate, its in zip(gates, own.split(each), strict=True)]
        )
        if f"experts.shared_gate_{level}.weight_0" in w:
            common = mixture(networks(w, f"experts.shared_gate_{level}", common)[0], torch.cat([own, shared]))
    return by_task


def ple(w, x):
    return towers(w, extracted(w, joined(*x.pieces(w))))


def funnel(w, x):
    return towers(w, joined(*x.pieces(w))).sigmoid().cumprod(1)


def esmm(w, x):
    return funnel(w, x).logit()


def neumf(w, user, item, factors):
    (a, b), (c, d) = (each.tensor_split([factors], -1) for each in (user.expand_as(item), item))
    return affine(w, "head", torch.cat([a * c, relu_layers(w, "deep", torch.cat([b, d], -1))], -1))


def summed(w, x, wanted):
    return joined(*x.pieces(w, wanted)).unflatten(1, (-1, w["id_vectors.weight"].shape[1])).sum(1)


def ncf(w, x, factors=8):
    return neumf(w, summed(w, x, of_user), summed(w, x, lambda field: field.side == "item"), factors)


def ncf_losses(w, x, drawn=None, factors=8):
    field = x.item_field
    items = x.columns[field.name][:, None]
    drawn = torch.randint(field.rows, (len(items), 4)) if drawn is None else drawn
    every = torch.cat([items, field.first_row + drawn], 1)
    logits = neumf(w, summed(w, x, of_user)[:, None], x.look_up(w, every), factors)[..., 0]
    labels = torch.zeros_like(logits).index_fill_(1, torch.tensor(0), 1)
    return functional.binary_cross_entropy_with_logits(
        logits, labels, (every != items) + labels, reduction="none"
    ).mean(1)


def softmax_losses(x, queries, vectors, encode, counts, drawn):
    """In-batch with the items' `counts`, or else against the items `drawn`."""
    field = x.item_field
    items = x.columns[field.name] - field.first_row
    if drawn is None:
        logits, targets = queries @ vectors.T - (counts[items] + 1).log(), torch.arange(len(items))
        hits = (items[:, None] == items).fill_diagonal_(False)
        if x.training:
            counts.index_add_(0, items, torch.ones(len(items)))
    else:
        logits = torch.cat([(queries * vectors).sum(1, True), queries @ encode(drawn + field.first_row).T], 1)
        hits, targets = functional.pad(items[:, None] == drawn, (1, 0)), torch.zeros_like(items)
    return functional.cross_entropy(logits.masked_fill(hits, -torch.inf), targets, reduction="none")


def tower(w, name, x):
    return functional.normalize(mlp(w, name, x))


def user_tower(w, x):
    return tower(w, "user", joined(*x.pieces(w, of_user))) / 0.1


def item_tower(w, x):
    return tower(w, "item", joined(*x.pieces(w, lambda field: field.side == "item")))


def two_tower(w, x, counts=None, drawn=None):
    def encode(ids):
        return tower(w, "item", x.look_up(w, ids))

    return softmax_losses(x, user_tower(w, x), item_tower(w, x), encode, counts, drawn)


def routed(steps, present, start, rounds=3, normalize_steps=False):
    def capsules(shares, steps):
        z = (shares * present[:, None]) @ steps
        squares = z.square().sum(-1, True)
        return z * (squares / (1 + squares) * (squares + 1e-8).rsqrt())

    logits = start[: steps.shape[1]].T.expand(len(steps), -1, -1)
    with torch.no_grad():
        for _ in range(rounds - 1):
            shares = logits.masked_fill(~present[:, None], -1e30).softmax(2) if normalize_steps else logits.softmax(1)
            logits = logits + capsules(shares, steps) @ steps.mT
    return capsules(logits.softmax(1), steps)


def interests(w, x, start):
    capsules = routed(x.look_up(w, x.padded) @ w["capsules.weight"], x.present, start)
    profile = x.pieces(w, lambda field: of_user(field) and field != x.history)
    return mlp(
        w, "deep", torch.cat([capsules, *(each[:, None].expand(-1, capsules.shape[1], -1) for each in profile)], 2)
    )


def mind(w, x, start, counts=None, drawn=None):
    vectors, items = interests(w, x, start), x.look_up(w, x.candidates)
    queries = ((vectors * items[:, None]).sum(2, True).softmax(1) * vectors).sum(1)
    return softmax_losses(x, queries, items, partial(x.look_up, w), counts, drawn)


MODELS = {model.__name__: model for model in (din, dien, bst, shared_bottom, mmoe, ple, esmm, ncf)}
