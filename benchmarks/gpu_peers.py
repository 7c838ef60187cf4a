"""The models of gpu.py in PyTorch, at the sizes of PaddleRec's full Criteo jobs. Their batches lie on the GPU."""

import itertools
import time

import torch
from images import torch_resnet
from torch import nn

TABLE_ROWS, SLOTS, NUMBERS = 1_000_001, 26, 13


def perceptron(*widths, normed=False):
    layers = []
    for below, above in itertools.pairwise(widths):
        layers += [nn.Linear(below, above), nn.ReLU(), *[nn.BatchNorm1d(above)] * normed]
    return nn.Sequential(*(layers if normed else layers[:-1]))


class DeepFM(nn.Module):
    """A row of the table is a field's vector, and then its linear term."""

    row, width, fields, deep_widths = 10, 9, SLOTS + NUMBERS, (400, 400, 400)

    def __init__(self):
        super().__init__()
        self.number_rows = nn.Parameter(0.03 * torch.randn(NUMBERS, self.row))
        self.deep = perceptron(self.fields * self.width, *self.deep_widths, 1)

    def crossed(self, x):
        return (x.sum(1).square() - x.square().sum(1)).sum(1) / 2

    def forward(self, rows, numbers):
        x, linear = torch.cat([rows, numbers[:, :, None] * self.number_rows], 1).split(self.width, 2)
        return linear.sum((1, 2)) + self.crossed(x) + self.deep(x.flatten(1))[:, 0]


class XDeepFM(DeepFM):
    """The CIN as its paper and PaddleRec write it."""

    deep_widths = (400, 400)

    def __init__(self):
        super().__init__()
        self.cin = nn.ModuleList(nn.Linear(self.fields * below, 200, bias=False) for below in (self.fields, 200, 200))
        self.readout = nn.Linear(600, 1)

    def crossed(self, x):
        x = hidden = x.transpose(1, 2)
        pooled = []
        for layer in self.cin:
            hidden = layer((x[..., None] * hidden[:, :, None]).flatten(2))
            pooled.append(hidden.sum(1))
        return self.readout(torch.cat(pooled, 1))[:, 0]


class DLRM(nn.Module):
    row = 16

    def __init__(self):
        super().__init__()
        first, second = torch.triu_indices(SLOTS + 1, SLOTS + 1, 1)
        self.register_buffer("pairs", first * (SLOTS + 1) + second)
        self.bottom = perceptron(NUMBERS, 512, 256, 64, self.row, normed=True)
        self.top = perceptron(self.row + len(self.pairs), 512, 256, 2, normed=True)

    def forward(self, rows, numbers):
        numbers = self.bottom(numbers)
        x = torch.cat([rows, numbers[:, None]], 1)
        return self.top(torch.cat([numbers, (x @ x.mT).flatten(1).index_select(1, self.pairs)], 1)).diff()[:, 0]


def click_training(name, device, compiled, table_rule):
    """A dense table does more work than Oarlock's rule, but on a GPU it can be the quicker."""
    net = {"deepfm": DeepFM, "xdeepfm": XDeepFM, "dlrm": DLRM}[name]().to(device)
    table = nn.Embedding(TABLE_ROWS, net.row, sparse=table_rule == "sparse", device=device)
    nn.init.normal_(table.weight, std=0.03)
    weights = [*net.parameters(), *[table.weight] * (not table.sparse)]
    optimizers = [torch.optim.Adam(weights, fused=True), *[torch.optim.SparseAdam([table.weight])] * table.sparse]

    @compiled
    def loss(rows, batch):
        return nn.functional.binary_cross_entropy_with_logits(net(rows, batch["dense"]), batch["label"])

    return lambda batch: loss(table(batch["ids"]), batch), optimizers


def image_training(name, device, compiled, _):
    if name == "mlp":
        net = nn.Sequential(nn.Flatten(), perceptron(784, 128, 64, 10)).to(device)
    else:
        net = torch_resnet(name).to(device, memory_format=torch.channels_last)

    @compiled
    def loss(batch):
        pixels = batch["images"] if name == "mlp" else batch["images"].permute(0, 3, 1, 2)
        return nn.functional.cross_entropy(net(pixels / 256), batch["labels"])

    return loss, [torch.optim.SGD(net.parameters(), 1e-3, 0.9, weight_decay=1e-5, fused=True)]


def rate(loss, optimizers, batches, device, precision, steps):
    def timed(count):
        started = time.perf_counter()
        for batch in itertools.islice(itertools.cycle(batches), count):
            with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
                value = loss(batch)
            value.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        getattr(torch, device).synchronize()
        return count * len(next(iter(batches[0].values()))) / (time.perf_counter() - started)

    timed(min(steps, 10))
    return max(timed(steps), timed(steps))


def best_rate(name, batches, device, precision, tiny):
    torch.backends.cudnn.benchmark = True
    batches = [{key: torch.from_numpy(x).to(device) for key, x in batch.items()} for batch in batches]
    is_images, rates = name in ("mlp", "resnet50"), []
    ways = {
        "eager": lambda function: function,
        "compiled": lambda function: torch.compile(function, backend="eager" if tiny else "inductor"),
    }
    if name != "resnet50" and not tiny:  # Its launches cost little, and compiling it again takes minutes.
        ways["compiled with CUDA graphs"] = lambda function: torch.compile(function, mode="reduce-overhead")
    for (way, compiled), rule in itertools.product(ways.items(), [""] if is_images else ["sparse", "dense"]):
        torch.compiler.reset()
        loss, optimizers = (image_training if is_images else click_training)(name, device, compiled, rule)
        rates.append(
            rate(loss, optimizers, batches, device, precision, 1 if tiny else 50 if name == "resnet50" else 500)
        )
        print(f"PyTorch, {way}{f', {rule} table' * bool(rule)}: {rates[-1]:,.0f} a second")
    return max(rates)
