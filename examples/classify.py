"""Classifies a photograph with a pretrained ResNet, and saves a named layer's features.

pip install ".[vision]"
python examples/classify.py photo.jpg --ten-crops --layer global_pool --out features.npy
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import oarlock as ok
from oarlock import data, interop, nn


def classify(network, photograph, layer="global_pool", ten_crops=False):
    """Each class's probability, averaged over the crops, and the layer's result for each crop."""
    wanted = [nn.softmax(network.logits).mean(0), ok.find(layer, network.logits)]
    executor = ok.Executor(scope=ok.Scope(network.weights))
    return executor.run(wanted, {"images": network.crops(photograph, ten=ten_crops)})


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("--model", default="timm/resnet50.a1_in1k", help="a name on Hugging Face, or a folder")
    parser.add_argument("--ten-crops", action="store_true", help="the centre, the corners and their mirror images")
    parser.add_argument("--names", type=Path, help="a text file with one class name a line")
    parser.add_argument("--layer", default="global_pool", help="such as layer3 or layer4.0.conv1")
    parser.add_argument("--out", type=Path, help="a .npy file for the layer's features")
    options = parser.parse_args(arguments)

    photograph = data.images.load(options.photograph)
    network = interop.load_pretrained(options.model)
    names = list(data.text_lines(options.names)) if options.names else network.class_names
    if names and len(names) != network.logits.shape[1]:
        parser.error(f"{options.names} has {len(names)} lines, and the model has {network.logits.shape[1]} classes")
    probabilities, features = classify(network, photograph, options.layer, options.ten_crops)

    for place in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[place]:6.1%}  {names[place] if names else f'class {place}'}")
    print(f"{options.layer}: {features.shape}")
    if options.out:
        np.save(options.out, features)


if __name__ == "__main__":
    try:
        main()
    except ok.errors.OarlockError as error:
        sys.exit(f"Error: {error}")
