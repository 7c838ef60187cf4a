import io
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from oarlock.data import ImageFolder, images
from oarlock.errors import DataError, OarlockError

PICTURE = np.random.default_rng(0).integers(60, 200, (12, 18, 3), np.uint8)


def encoded(array, **options):
    Image.fromarray(array).save(stream := io.BytesIO(), "PNG", **options)
    return stream.getvalue()


def test_loading():
    np.testing.assert_array_equal(images.load(encoded(PICTURE)), PICTURE, strict=True)
    grey = images.load(encoded(PICTURE), grey=True)
    np.testing.assert_allclose(grey, PICTURE @ [[0.299], [0.587], [0.114]], atol=0.51)
    np.testing.assert_array_equal(images.load(encoded(grey[..., 0].astype(np.uint16) * 257), grey=True), grey)
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was turned a quarter clockwise.
    np.testing.assert_array_equal(images.load(encoded(PICTURE, exif=exif)), np.rot90(PICTURE, -1))


def test_resizing_agrees_with_pytorch():
    planes = torch.tensor(PICTURE).permute(2, 0, 1)[None].float()
    expected = torch.nn.functional.interpolate(planes, (8, 12), mode="bicubic", antialias=True)[0]
    np.testing.assert_allclose(images.to_chw(images.resize_short(PICTURE, 8)), expected, atol=1.5)
    assert images.resize_short(PICTURE[..., :1].swapaxes(0, 1), 8).shape == (12, 8, 1)


def test_crops():
    crops = images.ten_crop(PICTURE, 4)
    expected = [PICTURE[:4, :4], PICTURE[:4, -4:], PICTURE[-4:, :4], PICTURE[-4:, -4:], PICTURE[4:8, 7:11]]
    np.testing.assert_array_equal(crops, [*expected, *map(np.fliplr, expected)])
    planes = images.normalize(crops, [1, 2, 3], 2)
    np.testing.assert_array_equal(planes, ((crops - [1, 2, 3]) / 2).transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(images.prepare(PICTURE, 12, 4, mean=[1, 2, 3], std=2), planes[4], strict=True)


def test_training_crops_reach_every_place_and_both_ways():
    generator = np.random.default_rng(0)
    assert len({images.prepare(PICTURE, 12, 11, generator).tobytes() for _ in range(400)}) == 2 * 8 * 2


def test_folder(tmp_path):
    for name in "dog/b.PNG", "dog/old/a.png", "cat/c.png", "cat/.d.png", "cat/notes.txt", ".cache/e.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encoded(PICTURE))
    folder = ImageFolder(tmp_path)
    assert folder.classes == ["cat", "dog"]
    assert [(row["path"][-5:], row["label"]) for row in folder] == [("c.png", 0), ("b.PNG", 1), ("a.png", 1)]
    shuffled = ImageFolder(tmp_path, shuffle=True).map(lambda row: row["path"])
    assert len({tuple(shuffled) for _ in range(60)}) == 6
    with pytest.raises(DataError, match="each class in its own"):
        ImageFolder(tmp_path / "cat")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: images.load(b"text"), "is not one of JPEG"),
        (lambda: images.load(encoded(PICTURE)[:200]), "truncated"),
        (lambda: images.load("absent.png"), "absent.png: cannot be read"),
        (lambda: images.center_crop(PICTURE, 13), "resize it first"),
        (lambda: images.resize_short(PICTURE, 100_000), "over the limit"),
        (lambda: images.resize_short(images.to_chw(PICTURE), 4), "channels last"),
        (lambda: images.normalize(PICTURE, [1, 2]), "does not fit"),
        (lambda: images.flip(PICTURE[0]), "height, width, channels"),
    ],
)
def test_refusals(use, message):
    with pytest.raises(DataError, match=message):
        use()


def test_missing_pillow_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(OarlockError, match=r"pip install .*\[vision\]"):
        images.load(b"")
