"""Public data sets as arrays by name. Each loader reads `folder`, or without one downloads its files once."""

import numpy as np

from oarlock.data.archives import named_members
from oarlock.data.cifar import parse_cifar
from oarlock.data.columns import Columns
from oarlock.data.idx import read_idx
from oarlock.data.movielens import parse_movies, parse_ratings
from oarlock.data.sources import Folder, Split, checked_split, locate
from oarlock.data.text import numbered_lines
from oarlock.data.text_datasets import (
    conll05,
    conll05_vectors,
    conll05_words,
    imdb,
    imdb_words,
    imikolov,
    imikolov_words,
    sentiment,
    sentiment_words,
    wmt14,
    wmt14_words,
)
from oarlock.errors import DataError

__all__ = [
    "cifar10",
    "cifar100",
    "conll05",
    "conll05_vectors",
    "conll05_words",
    "imdb",
    "imdb_words",
    "imikolov",
    "imikolov_words",
    "mnist",
    "movielens",
    "movielens_movies",
    "sentiment",
    "sentiment_words",
    "uci_housing",
    "wmt14",
    "wmt14_words",
]


def mnist(split: Split = "train", folder: Folder = None) -> Columns:
    """LeCun, Cortes and Burges's digits: `images`, uint8 of shape (rows, 1, 28, 28), and int64 `labels`."""
    prefix = "train" if _is_training(split) else "t10k"
    names = f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte"
    images_path, labels_path = (locate("mnist", folder, f"{name}.gz", name) for name in names)
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.shape[1:] != (28, 28) or labels.shape != images.shape[:1]:
        raise DataError(
            f"{images_path.parent}: MNIST has one label for each 28 × 28 image, and these files have the shapes "
            f"{images.shape} and {labels.shape}"
        )
    return {"images": images[:, None], "labels": labels.astype(np.int64)}


def cifar10(split: Split = "train", folder: Folder = None) -> Columns:
    """Krizhevsky, Nair and Hinton's photographs: RGB `images`, uint8 of shape (rows, 3, 32, 32), and int64 `labels`."""
    names = [f"data_batch_{number}" for number in range(1, 6)] if _is_training(split) else ["test_batch"]
    return _cifar(10, names, folder, "cifar-10-batches-py", "cifar-10-batches-bin")


def cifar100(split: Split = "train", folder: Folder = None) -> Columns:
    """As `cifar10`, with 100 classes in `labels` and their 20 groups in `coarse_labels`."""
    return _cifar(100, ["train" if _is_training(split) else "test"], folder, "cifar-100-python", "cifar-100-binary")


def uci_housing(split: Split = "train", folder: Folder = None) -> Columns:
    """Harrison and Rubinfeld's Boston house prices: float32 `features` (rows, 13) and `price` (rows, 1).

    Each feature is (x − mean) / (max − min) over the whole file, whose first 80% is the training split.
    """
    training, path = _is_training(split), locate("uci_housing", folder, "housing.data")
    rows = []
    for number, line in numbered_lines(path):
        if fields := line.split():
            try:
                rows.append(np.asarray_chkfinite(fields, np.float32).reshape(14))
            except ValueError:
                raise DataError(f"{path}, line {number}: wants 14 numbers and spaces, got {line!r:.60}") from None
    if len(rows) < 2:
        raise DataError(f"{path}: has too few rows to split")
    features, price = np.split(np.stack(rows), [13], axis=1)
    spread = np.ptp(features, axis=0)
    features = (features - features.mean(0)) / np.where(spread > 0, spread, 1)
    boundary = len(rows) * 4 // 5
    chosen = slice(boundary) if training else slice(boundary, None)
    return {"features": features[chosen], "price": price[chosen]}


def movielens(split: Split = "train", folder: Folder = None) -> Columns:
    """GroupLens's million ratings, of which a fixed random tenth is the test split.

    `user`, `gender`, `age`, `job`, `movie` and `timestamp` are int64, `genres` has a 0 or 1 for each of
    the 18 genres in alphabetical order, and `rating` is float32, from 1 to 5.
    """
    training = _is_training(split)
    ratings = parse_ratings(locate("movielens", folder, "ml-1m.zip", "ml-1m"))
    # NumPy promises never to change this generator's stream.
    chosen = (np.random.RandomState(0).random_sample(len(ratings["rating"])) < 0.1) != training
    return {name: column[chosen] for name, column in ratings.items()}


def movielens_movies(folder: Folder = None) -> Columns:
    """Each film's `movie` id, `title` and `genres`."""
    return parse_movies(locate("movielens", folder, "ml-1m.zip", "ml-1m"))


def _cifar(classes: int, names: list[str], folder: Folder, pickled: str, binary: str) -> Columns:
    stem = f"cifar-{classes}"
    path = locate(f"cifar{classes}", folder, f"{stem}-python.tar.gz", pickled, f"{stem}-binary.tar.gz", binary)
    names = [f"{name}.bin" for name in names] if "bin" in path.name else names
    parts = [
        parse_cifar(path / name, contents, classes)
        for name, contents in zip(names, named_members(path, names), strict=True)
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _is_training(split: str) -> bool:
    return checked_split(split) == "train"
