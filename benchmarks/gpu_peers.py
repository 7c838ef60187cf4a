"""The models of gpu.py in PyTorch, at the sizes of PaddleRec's full Criteo jobs. Their batches lie on the GPU."""

import itertools
import time

import torch
from images import torch_resnet
from torch import nn

TABLE_ROWS, SLOTS, NUMBERS = 1_000_001, 26, 13
COMPILERS = {
    "eager": lambda function: function,
    "compiled": torch.compile,
    "compiled with CUDA graphs": lambda function: torch.compile(function, mode="reduce-overhead"),
}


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
    table = nn.Embedding(TABLE_ROWS, net.row, sparse=table_rule == "sparse table", device=device)
    nn.init.normal_(table.weight, std=0.03)
    weights = [*net.parameters(), *[table.weight] * (not table.sparse)]
    optimizers = [torch.optim.Adam(weights, fused=True), *[torch.optim.SparseAdam([table.weight])] * table.sparse]

    @compiled
    def loss(rows, batch):
        return nn.functional.binary_cross_entropy_with_logits(net(rows, batch["dense"]), batch["label"])

    return lambda batch: loss(table(batch["ids"]), batch), optimizers


def image_training(name, device, compiled):
    if name == "mlp":
        net = nn.Sequential(nn.Flatten(), perceptron(784, 128, 64, 10)).to(device)
    else:
        net = torch_resnet(name).to(device, memory_format=torch.channels_last)

    @compiled
    def loss(batch):
        pixels = batch["images"] if name == "mlp" else batch["images"].permute(0, 3, 1, 2)
        return nn.functional.cross_entropy(net(pixels / 256), batch["labels"])

    return loss, [torch.optim.SGD(net.parameters(), 1e-3, 0.9, weight_decay=1e-5, fused=True)]


def ways(name, tiny):
    """Each way of running the model. ResNet-50's launches cost little, so it has no use for CUDA graphs."""
    compilers = ["eager"] if tiny else list(COMPILERS)[: 2 if name == "resnet50" else None]
    rules = [["sparse table", "dense table"]] * (name not in ("mlp", "resnet50"))
    return list(itertools.product(compilers, *rules))


def prepared(name, way, batches, device, precision, seconds):
    """Compiles, and gives a function that trains for at least `seconds` and returns the samples a second."""
    torch.backends.cudnn.benchmark = True
    batches = [{key: torch.from_numpy(x).to(device) for key, x in batch.items()} for batch in batches]
    compiler, *rule = way
    loss, optimizers = (click_training if rule else image_training)(name, device, COMPILERS[compiler], *rule)

    def rate():
        started, rows = time.perf_counter(), 0
        while not rows or time.perf_counter() - started < seconds:
            for batch in batches:
                with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
                    value = loss(batch)
                value.backward()
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
                rows += len(next(iter(batch.values())))
        getattr(torch, device).synchronize()
        return rows / (time.perf_counter() - started)

    rate()
    return rate
