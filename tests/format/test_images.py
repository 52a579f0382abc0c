import io

import pytest
from PIL import EpsImagePlugin, Image, ImageSequence

import snapshot
from snapshot._format.images import EncodedImage


def file_of(format, pages=1):
    first, *others = (Image.new("L", (2, 2), 40 * page) for page in range(pages))
    first.save(out := io.BytesIO(), format, **({"save_all": True, "append_images": others} if others else {}))
    return out


@pytest.mark.parametrize("format", ["EPS", "BMP", "PPM"])
def test_only_the_formats_that_are_stored_are_opened(tmp_path, monkeypatch, format):
    snapshot.save([EncodedImage(file_of(format).getvalue())], tmp_path)
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("Ghostscript was called"))
    with pytest.raises(snapshot.CorruptError, match="is not opened"):
        snapshot.load(tmp_path)[0]


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG"])
def test_an_image_of_several_pages(tmp_path, format):
    with pytest.raises(snapshot.SchemaError, match=r"5 pages.*all_frames"):
        snapshot.save([{"scan": Image.open(file_of(format, 5))}], tmp_path / "refused")
    image = Image.open(file_of(format, 5))
    pages = ImageSequence.all_frames(image)
    image.seek(3)
    snapshot.save([{"pages": pages, "fourth": image}], tmp_path / "saved")
    (row,) = snapshot.load(tmp_path / "saved")
    shades = [page.convert("L").getpixel((0, 0)) for page in [*row["pages"], row["fourth"]]]
    assert shades == [0, 40, 80, 120, 160, 120]


def test_a_cameras_jpeg_with_a_preview_is_one_image(tmp_path):
    snapshot.save([Image.open(file_of("MPO", 2))], tmp_path)
    assert snapshot.load(tmp_path)[0].size == (2, 2)
