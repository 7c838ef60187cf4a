"""Loads and transforms images, which are arrays of shape (height, width, channels), in RGB order or grey."""

import io
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.data.arrays import epoch_order
from oarlock.data.checks import whole_number
from oarlock.data.reader import Reader
from oarlock.data.streams import reading
from oarlock.errors import DataError, OarlockError
from oarlock.extras import install_command

Image: TypeAlias = NDArray[Any]

MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp")


class ImageFolder(Reader):
    """The `path` and `label` of each image under `folder/CLASS/`. A label is a place in the sorted `classes`.

    Nothing is decoded, so that a `map` can do it in parallel. `shuffle` gives each epoch a new order of all files.
    """

    def __init__(self, folder: str | os.PathLike[str], *, shuffle: bool = False, seed: int = 0) -> None:
        root, seed = Path(folder).expanduser(), whole_number("the seed", seed, 0)
        with reading(root):
            self.classes = sorted(entry.name for entry in root.iterdir() if entry.is_dir() and entry.name[0] != ".")
            files = [(path, label) for label, name in enumerate(self.classes) for path in _images_under(root / name)]
        if not files:
            raise DataError(f"{root}: has no images in subfolders; put each class in its own, as in {root / 'cat'}")

        def read(epoch: int) -> Generator[dict[str, Any]]:
            for place in epoch_order(len(files), seed, epoch) if shuffle else range(len(files)):
                yield dict(zip(("path", "label"), files[place], strict=True))

        super().__init__(files)
        self._pass = read


def load(source: str | os.PathLike[str] | bytes, *, grey: bool = False) -> Image:
    """A file, or its bytes, as uint8 with three channels or one, turned upright as its EXIF data says."""
    pillow = _pillow()
    name = "the image" if isinstance(source, bytes) else source
    try:
        with pillow.Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
            pillow.ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I;16"):  # Converting would clip it.
                image = pillow.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            elif image.mode in ("I", "F"):
                raise ValueError("its 32-bit pixels have no fixed range")
            mode = "L" if grey else "RGB"
            return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))
    except pillow.UnidentifiedImageError as error:
        raise DataError(f"{name}: is damaged, or is not one of {', '.join(_FORMATS)}") from error
    except (OSError, SyntaxError, ValueError, pillow.Image.DecompressionBombError) as error:
        raise DataError(f"{name}: cannot be read: {getattr(error, 'strerror', None) or error}") from error


def resize(image: Image, height: int, width: int) -> Image:
    """Bicubic, and smoothed where it shrinks."""
    size = whole_number("the width", width), whole_number("the height", height)
    if _shape(image)[2] not in (1, 3) or image.dtype != np.uint8:
        raise DataError(f"resizing wants uint8 with 1 or 3 channels last, got {image.dtype} of shape {image.shape}")
    if height * width > MAX_PIXELS:
        raise DataError(f"an image of {height:,} × {width:,} would be over the limit of {MAX_PIXELS:,} pixels")
    pillow = _pillow()
    picture = pillow.Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    return np.atleast_3d(np.array(picture.resize(size, pillow.Image.Resampling.BICUBIC)))


def resize_short(image: Image, size: int) -> Image:
    """Makes the shorter side `size`, and keeps the proportions."""
    height, width, _ = _shape(image)
    shorter, size = min(height, width), whole_number("the size", size)
    return resize(image, height * size // shorter, width * size // shorter)


def center_crop(image: Image, size: int) -> Image:
    """The square of this size in the middle."""
    down, across = _room(image, size)
    return _crop(image, down // 2, across // 2, size)


def random_crop(image: Image, size: int, generator: np.random.Generator) -> Image:
    """A square of this size, from any place with equal odds."""
    top, left = generator.integers(_room(image, size), endpoint=True)
    return _crop(image, top, left, size)


def ten_crop(image: Image, size: int) -> Image:
    """The four corners, row by row, and the centre, and then the mirror image of each, along a new first axis."""
    down, across = _room(image, size)
    crops = [*(_crop(image, top, left, size) for top in (0, down) for left in (0, across)), center_crop(image, size)]
    return np.stack([*crops, *map(flip, crops)])


def flip(image: Image) -> Image:
    """Swaps left and right."""
    _shape(image)
    return image[:, ::-1]


def random_flip(image: Image, generator: np.random.Generator) -> Image:
    """Left and right swapped, half of the time."""
    return flip(image) if generator.random() < 0.5 else image


def to_chw(image: Image) -> Image:
    """Puts the channels before height and width, as layers want them. Also takes a stack of images."""
    if image.ndim < 3:
        _shape(image)
    return np.moveaxis(image, -1, -3)


def normalize(image: Image, mean: ArrayLike = 0.0, std: ArrayLike = 1.0) -> Image:
    """(image − mean) / std as float32, with the channels moved first.

    Each is a number, one per channel, or an array of shape (channels, height, width), in the image's own units.
    """
    planes = to_chw(image).astype(np.float32, order="C")
    for name, given, apply in ("mean", mean, np.subtract), ("std", std, np.divide):
        numbers = np.asarray(given, np.float32)
        if numbers.shape not in ((), planes.shape[-3:-2], planes.shape[-3:]):
            raise DataError(f"the {name} has the shape {numbers.shape}, which does not fit {planes.shape[-3:]}")
        apply(planes, numbers[:, None, None] if numbers.ndim == 1 else numbers, out=planes)
    return planes


def prepare(
    image: Image,
    short_side: int,
    crop_size: int,
    generator: np.random.Generator | None = None,
    *,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
) -> Image:
    """Resizes, crops and normalises. With a `generator`, for training, the crop is random and half are flipped."""
    resized = resize_short(image, short_side)
    if generator is None:
        return normalize(center_crop(resized, crop_size), mean, std)
    return normalize(random_flip(random_crop(resized, crop_size, generator), generator), mean, std)


def _shape(image: Image) -> tuple[int, ...]:
    if not isinstance(image, np.ndarray) or image.ndim != 3 or not image.size:
        got = getattr(image, "shape", type(image).__name__)
        raise DataError(f"an image is an array of shape (height, width, channels), as `load` gives, not {got}")
    return tuple(image.shape)


def _room(image: Image, size: int) -> tuple[int, int]:
    height, width, _ = _shape(image)
    if whole_number("the crop's size", size) > min(height, width):
        raise DataError(f"a crop of {size} does not fit an image of {height} × {width}; resize it first")
    return height - size, width - size


def _crop(image: Image, top: int, left: int, size: int) -> Image:
    return image[top : top + size, left : left + size]


def _images_under(folder: Path) -> list[str]:
    found = (path.relative_to(folder).parts for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES)
    return [str(folder.joinpath(*parts)) for parts in sorted(found) if not any(part[0] == "." for part in parts)]


def _pillow() -> Any:
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError as error:
        raise OarlockError(f"reading and resizing images needs Pillow; run: {install_command('vision')}") from error
    return PIL
