"""Image networks through the public trainer, beside the peers.

    python benchmarks/images.py [mlp] [lenet] [resnet20] [resnet50]

mlp, lenet  on random batches held in memory, as the peers train; and on shuffled MNIST, by `oarlock demo mnist`
resnet20    training on 32x32 images, beside the better of PyTorch's memory formats
resnet50    compile time with an empty and a full cache, speed, and peak memory, on 224x224 images
"""

import json
import os
import resource
import tempfile
import time

import numpy as np
from common import SHARED, compared, oarlock, parser_of, peers, run_json

RESNETS = {
    # batch, image size, classes, timed steps
    "resnet20": (128, 32, 10, 30),
    "resnet50": (16, 224, 1000, 5),
}


def mnist(network):
    import oarlock as ok

    images, labels = ok.input("images", ("batch", 1, 28, 28)), ok.input("labels", ("batch",), "int64")
    loss = ok.nn.cross_entropy(getattr(ok.models, network)(images), labels).mean()
    trainer = ok.Trainer(loss, ok.optim.SGD(0.01, 0.9, weight_decay=1e-5), progress=False)
    generator, epochs = np.random.default_rng(0), 20 if network == "mlp" else 1
    held = [
        {"images": generator.random((128, 1, 28, 28), np.float32), "labels": generator.integers(10, size=128)}
        for _ in range(20)
    ]

    def ours():
        options = ["--network", network, "--data-dir", SHARED / "data" / "mnist", "--num-epochs", epochs]
        return trainer.fit(held * 20 * epochs).rows_per_second, oarlock("demo", "mnist", *options)["rows_per_second"]

    before, others = ours(), peers(network)
    for source, rate in zip(("held batches", "shuffled MNIST"), np.maximum(before, ours()), strict=True):
        print(f"{network}, {source}: {compared(rate, others)}")


def random_batch(name):
    batch, size, classes, _ = RESNETS[name]
    generator = np.random.default_rng(0)
    return generator.random((batch, 3, size, size), np.float32), generator.integers(classes, size=batch)


def time_oarlock(name):
    import oarlock as ok

    _, size, classes, steps = RESNETS[name]
    started = time.perf_counter()
    images, labels = ok.input("images", ("batch", 3, size, size)), ok.input("labels", ("batch",), "int64")
    loss = ok.nn.cross_entropy(ok.models.resnet(images, int(name.removeprefix("resnet")), classes), labels).mean()
    trainer = ok.Trainer(loss, ok.optim.SGD(0.01, 0.9, weight_decay=1e-4), progress=False)
    trainer.executor.compile(trainer.step_program)
    ready = time.perf_counter() - started
    batches = [dict(zip(("images", "labels"), random_batch(name), strict=True))] * steps
    return {"rate": max(trainer.fit(batches).rows_per_second for _ in range(2)), "ready": ready}


def torch_resnet(name):
    from torch import nn

    def normed(ins, outs, taps, stride=1):
        return [nn.Conv2d(ins, outs, taps, stride, taps // 2, bias=False), nn.BatchNorm2d(outs)]

    class Block(nn.Module):
        def __init__(self, ins, width, outs, stride):
            super().__init__()
            relu = nn.ReLU(inplace=True)
            if width == outs:
                path = [*normed(ins, width, 3, stride), relu, *normed(width, outs, 3)]
            else:
                path = [*normed(ins, width, 1), relu, *normed(width, width, 3, stride), relu, *normed(width, outs, 1)]
            self.path = nn.Sequential(*path)
            self.shortcut = nn.Identity() if ins == outs else nn.Sequential(*normed(ins, outs, 1, stride))

        def forward(self, x):
            return self.path(x).add_(self.shortcut(x)).relu_()

    if name == "resnet20":
        ins, growth, depths, layers = 16, 1, (3, 3, 3), [*normed(3, 16, 3), nn.ReLU(inplace=True)]
    else:
        ins, growth, depths = 64, 4, (3, 4, 6, 3)
        layers = [*normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for stage, (width, depth) in enumerate([(ins << stage, depth) for stage, depth in enumerate(depths)]):
        for place in range(depth):
            layers.append(Block(ins, width, width * growth, 2 if stage and not place else 1))
            ins = width * growth
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(ins, RESNETS[name][2]))


def time_torch(name, layout):
    import torch

    torch.set_flush_denormal(True)
    net = torch_resnet(name).to(memory_format=getattr(torch, layout))
    images, labels = map(torch.from_numpy, random_batch(name))
    images = images.contiguous(memory_format=getattr(torch, layout))
    optimizer = torch.optim.SGD(net.parameters(), 0.01, 0.9, weight_decay=1e-4, fused=True)

    def rate(steps=RESNETS[name][3]):
        started = time.perf_counter()
        for _ in range(steps):
            torch.nn.functional.cross_entropy(net(images), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        return steps * len(labels) / (time.perf_counter() - started)

    return {"rate": max(rate(), rate())}


def resnet(name):
    with tempfile.TemporaryDirectory() as cache:
        cold, *theirs, warm = (
            run_json(__file__, name, "--alone", who, env=os.environ | {"OARLOCK_CACHE": cache})
            for who in ("oarlock", "contiguous_format", "channels_last", "oarlock")
        )
    print(f"{name}: {compared(max(cold['rate'], warm['rate']), {'PyTorch': max(each['rate'] for each in theirs)})}")
    print(f"{name}: built and compiled in {cold['ready']:.1f} s cold and {warm['ready']:.1f} s warm")
    print(
        f"{name}: peak memory {max(cold['peak'], warm['peak'])} MB, PyTorch's {min(each['peak'] for each in theirs)} MB"
    )


def main():
    parser = parser_of(__doc__, ["mlp", "lenet", *RESNETS])
    parser.add_argument("--alone", help="time this side of a ResNet, in this process")
    options = parser.parse_args()
    for name in options.parts:
        if options.alone:
            found = time_oarlock(name) if options.alone == "oarlock" else time_torch(name, options.alone)
            print(json.dumps(found | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6}))
        else:
            (resnet if name in RESNETS else mnist)(name)


if __name__ == "__main__":
    main()
