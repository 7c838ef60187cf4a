"""Generative adversarial networks: two optimisers that take turns, each moving only its own weights.

pip install ".[report]"
python examples/gan.py square
python examples/gan.py digits --data-dir mnist
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import oarlock as ok
from oarlock import data, nn, optim

try:
    from matplotlib.figure import Figure
    from matplotlib.image import imsave
except ImportError:
    sys.exit('Error: drawing the samples needs Matplotlib: pip install ".[report]"')


def train(generator, discriminator, noise_width, examples, *, steps, batch_size, rates, seed=0):
    """Returns a function that draws a given number of samples. Layers must be named under their side."""
    real = ok.input("real", ("batch", *examples.shape[1:]))
    noise = ok.input("noise", ("batch", noise_width))
    fake = generator(noise)
    # Both calls share the discriminator's weights. softplus(−s) is the log loss of the score s for "real".
    real_score, fake_score = discriminator(real), discriminator(fake)
    losses = {
        "discriminator": (nn.softplus(-real_score) + nn.softplus(fake_score)).mean(),
        "generator": nn.softplus(-fake_score).mean(),
    }

    executor, turns = ok.Executor(scope=ok.Scope(seed=seed)), {}
    for side, loss in losses.items():
        adam = optim.Adam(optim.schedules.linear(rates[side], steps), betas=(0.5, 0.999))
        turns[side] = executor.compile(ok.Program({"loss": loss}, adam.updates(loss, optim.select(loss, side))))

    random = np.random.default_rng(seed)

    def draw_noise(count):
        return random.standard_normal((count, noise_width), np.float32)

    for step in range(1, steps + 1):
        feeds = {"real": examples[random.integers(len(examples), size=batch_size)], "noise": draw_noise(batch_size)}
        report = {side: turn(feeds)["loss"] for side, turn in turns.items()}
        if step % max(steps // 10, 1) == 0:
            print(f"step {step}:", ", ".join(f"{side} {loss:.3f}" for side, loss in report.items()))
    return lambda count: executor.run(fake, {"noise": draw_noise(count)})


def learn_points(points, steps=6000, seed=0):
    generator = nn.MLP([64, 64, 2], name="generator")
    discriminator = nn.MLP([64, 64, 1], nn.leaky_relu, name="discriminator")
    rates = {"generator": 2e-4, "discriminator": 2e-3}  # At equal rates the generator collapses to a clump.
    return train(generator, discriminator, 10, points, steps=steps, batch_size=256, rates=rates, seed=seed)


def learn_digits(images, steps=3000, seed=0):
    """DCGAN (Radford et al., 2016), for images of (1, 28, 28) with pixels from −1 to 1."""
    start = {"weight_init": nn.init.normal(0.02)}

    def leaky(x):
        return nn.leaky_relu(x, 0.2)

    with ok.namespace("generator"):
        generator = nn.Sequential(
            *(nn.Linear(64 * 7 * 7, bias=False, **start), lambda x: x.reshape(-1, 64, 7, 7), nn.BatchNorm(), nn.relu),
            *(nn.ConvTranspose2d(32, 4, 2, 1, bias=False, **start), nn.BatchNorm(), nn.relu),
            *(nn.ConvTranspose2d(1, 4, 2, 1, **start), ok.tanh),
        )
    with ok.namespace("discriminator"):
        discriminator = nn.Sequential(
            *(nn.Conv2d(32, 4, 2, 1, **start), leaky),
            *(nn.Conv2d(64, 4, 2, 1, bias=False, **start), nn.BatchNorm(), leaky),
            *(lambda x: x.flatten(1), nn.Linear(1, **start)),
        )
    rates = {"generator": 1e-3, "discriminator": 1e-3}
    return train(generator, discriminator, 64, images, steps=steps, batch_size=64, rates=rates, seed=seed)


def draw_points(real, fake, path):
    figure = Figure(figsize=(8, 4), layout="tight")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, title, points in zip(panels, ("real", "generated"), (real, fake), strict=True):
        axes.scatter(*points.T, s=2)
        axes.set(title=title, aspect="equal")
    figure.savefig(path)


def draw_digits(images, path):
    """100 images, as a sheet of ten by ten."""
    imsave(path, images.reshape(10, 10, 28, 28).transpose(0, 2, 1, 3).reshape(280, 280), vmin=-1, vmax=1, cmap="gray")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["square", "digits"], help="points spread evenly over a square, or MNIST")
    parser.add_argument("--data-dir", type=Path, help="holds MNIST; by default it is downloaded")
    parser.add_argument("--steps", type=int, help="by default 6000 for the square and 3000 for digits")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("gan.png"), help="the picture to write")
    options = parser.parse_args(arguments)
    settings = {"seed": options.seed} | ({} if options.steps is None else {"steps": options.steps})

    if options.what == "square":
        points = np.random.default_rng(0).uniform(-1, 1, (100_000, 2)).astype(np.float32)
        draw_points(points[:3000], learn_points(points, **settings)(3000), options.out)
    else:
        images = data.datasets.mnist("train", options.data_dir)["images"] / np.float32(127.5) - 1
        draw_digits(learn_digits(images, **settings)(100), options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    try:
        main()
    except ok.errors.OarlockError as error:
        sys.exit(f"Error: {error}")
