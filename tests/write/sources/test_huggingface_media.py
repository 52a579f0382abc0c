"""The images of a Hugging Face dataset keep the bytes of their files."""

import datasets
import numpy as np
import pytest
from PIL import Image

import snapshot
from tests.write.sources.reading import saved


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)).save(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


def photos(photo, **options):
    image = datasets.Image(**options)
    rows = [{"image": str(photo), "more": [{"bytes": photo.read_bytes(), "path": None}]}, {"image": None, "more": []}]
    return datasets.Dataset.from_list(rows, datasets.Features(image=image, more=datasets.List(image)))


@pytest.mark.parametrize("function", [None, dict])
@pytest.mark.parametrize("form", [lambda data: data, datasets.Dataset.to_iterable_dataset], ids=["whole", "iterable"])
def test_jpegs_are_stored_as_they_are(tmp_path, photo, form, function):
    stored = saved(tmp_path, form(photos(photo)), map=function)
    content = photo.read_bytes()
    assert stored.to_arrow().to_pylist() == [{"image": content, "more": [content]}, {"image": None, "more": []}]
    assert stored[0]["image"].tobytes() == Image.open(photo).tobytes()
    assert saved(tmp_path, stored, map=dict).to_arrow().equals(stored.to_arrow())
    undecoded = saved(tmp_path, form(photos(photo, decode=False)), map=function)
    assert list(undecoded["image"]) == [{"bytes": content, "path": str(photo)}, None]


def test_an_image_that_is_changed_is_stored_changed(tmp_path, photo):
    def marked(row):
        row["image"].putpixel((0, 0), (1, 2, 3))
        return row

    assert saved(tmp_path, photos(photo).take(1), map=marked)[0]["image"].getpixel((0, 0)) == (1, 2, 3)
    assert saved(tmp_path, photos(photo, mode="L"))[0]["image"].mode == "L"
    exif = Image.Exif()
    exif[274] = 3  # upside down, which the library undoes
    Image.open(photo).copy().save(photo, exif=exif)
    assert saved(tmp_path, photos(photo))[0]["image"].tobytes() == photos(photo)[0]["image"].tobytes()


def test_a_file_that_is_gone(tmp_path, photo):
    data = photos(photo, decode=False)
    photo.unlink()
    with pytest.raises(snapshot.InputError, match=r"a\.jpg, which the dataset names"):
        saved(tmp_path, data)
