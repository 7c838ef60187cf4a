"""A whole process that builds a perceptron and takes one step of Adam, with empty caches and with full ones."""

import os
import shutil
from functools import partial

from wide_cases.harness import OURS, Command, case

OARLOCK = """
import sys, numpy as np, oarlock as ok
widths = [40 + 8 * place for place in range(int(sys.argv[1]))]
logits = ok.nn.MLP([*widths, 7])(ok.input("x", ("batch", 30)))
loss = ok.nn.cross_entropy(logits, ok.input("y", ("batch",), "int64")).mean()
ok.Trainer(loss, ok.optim.Adam(), progress=False).fit([{"x": np.ones((50, 30), "f"), "y": np.zeros(50, int)}])
"""
PYTORCH = """
import sys, itertools, torch
widths = [30, *(40 + 8 * place for place in range(int(sys.argv[1]))), 7]
layers = [each for pair in itertools.pairwise(widths) for each in (torch.nn.Linear(*pair), torch.nn.ReLU())]
network = torch.nn.Sequential(*layers[:-1])
adam = torch.optim.Adam(network.parameters(), fused=True)
logits = (torch.compile(network) if sys.argv[2:] else network)(torch.ones(50, 30))
torch.nn.functional.cross_entropy(logits, torch.zeros(50, dtype=int)).backward()
adam.step()
"""
JAX = """
import sys, itertools, numpy as np, jax
widths = [30, *(40 + 8 * place for place in range(int(sys.argv[1]))), 7]
random = np.random.default_rng(0)
weights = [(random.random(pair, "f"), np.zeros(pair[1], "f")) for pair in itertools.pairwise(widths)]
def loss(weights, x, y):
    for w, b in weights[:-1]:
        x = jax.nn.relu(x @ w + b)
    return -jax.nn.log_softmax(x @ weights[-1][0] + weights[-1][1])[np.arange(len(y)), y].mean()
@jax.jit
def step(weights, means, squares, x, y):
    gradients = jax.grad(loss)(weights, x, y)
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
    return jax.tree.map(lambda w, m, v: w - 1e-3 * m / (v**0.5 + 1e-8), weights, means, squares), means, squares
zeros = jax.tree.map(np.zeros_like, weights)
jax.block_until_ready(step(weights, zeros, zeros, np.ones((50, 30), "f"), np.zeros(50, int)))
"""


def commands(folder, layers, **options):
    caches = dict.fromkeys(("OARLOCK_CACHE", "JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), str(folder))
    env = os.environ | caches | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0", "JAX_PLATFORMS": "cpu"}
    scripts = {OURS: [OARLOCK], "JAX": [JAX], "PyTorch": [PYTORCH], "torch.compile": [PYTORCH, "compile"]}
    return {name: Command("-c", script, layers, *rest, env=env, **options) for name, (script, *rest) in scripts.items()}


@case(3, unit="layers")
def cold(folder, layers):
    """PyTorch compiles nothing unless asked."""
    yield commands(folder, layers, before=partial(shutil.rmtree, folder, ignore_errors=True))


@case(3, unit="layers")
def warm(folder, layers):
    """PyTorch compiles nothing. It does strictly more with `torch.compile`, which is therefore left out."""
    sides = commands(folder, layers)
    del sides["torch.compile"]
    for name in (OURS, "JAX"):
        sides[name].measure()
    yield sides


@case(1, unit="import", grows=False)
def importing(folder, _):
    modules = {OURS: "oarlock", "JAX": "jax", "PyTorch": "torch"}
    yield {name: Command("-c", f"import {module}") for name, module in modules.items()}
