"""Files with one stem as one row."""

import pytest

import snapshot
from tests.write.sources.reading import plan, read, saved, write


def make(folder, *names):
    return [write(folder / name, name) for name in names]


def test_a_column_for_each_suffix(tmp_path):
    paths = make(tmp_path / "in", "v1.10.WAV", "v1.10.txt", "v1.10.raw.txt", "v1.2.wav", "v1.2.txt", "v1.2.raw.txt")
    write(tmp_path / "in/README.md", "")
    rows = [
        {"__key__": "v1.2", "wav": b"v1.2.wav", "txt": b"v1.2.txt", "raw.txt": b"v1.2.raw.txt"},
        {"__key__": "v1.10", "wav": b"v1.10.WAV", "txt": b"v1.10.txt", "raw.txt": b"v1.10.raw.txt"},
    ]
    assert list(saved(tmp_path, snapshot.files(tmp_path / "in", pair=True), workers=2)) == rows
    assert read(*paths, pair=True) == rows[::-1]
    with pytest.raises(snapshot.InputError, match=r"pair=True \(--pair\)"):
        read(tmp_path / "in")


def test_decoded_pairs_in_classes(tmp_path):
    for stem, image, details in [("cat/_DSC1", "png", '{"w": 1}'), ("dog/2", "jpg", "[2]")]:
        write(tmp_path / f"{stem}.{image}", "x")
        write(tmp_path / f"{stem}.txt", "é".encode("utf-16"))
        write(tmp_path / f"{stem}.json", details)
    assert list(saved(tmp_path, snapshot.files(tmp_path, pair=True, decode=True, labels="folder"))) == [
        {"__key__": "cat/_DSC1", "png": b"x", "jpg": None, "txt": "é", "json": {"w": 1}, "label": 0},
        {"__key__": "dog/2", "png": None, "jpg": b"x", "txt": "é", "json": [2], "label": 1},
    ]


def test_partners_in_another_folder(tmp_path):
    make(tmp_path, "images/1.png", "labels/1.txt")
    row = {"__key__": "1", "png": b"images/1.png", "txt": b"labels/1.txt"}
    assert read(tmp_path / "images", tmp_path / "labels", pair=True) == [row]


@pytest.mark.parametrize(("alone", "lacking"), [("3.wav", "txt"), ("3.txt", "wav"), ("3.json", "wav")])
def test_a_file_without_its_partner(tmp_path, alone, lacking):
    make(tmp_path, "1.wav", "1.txt", "2.wav", "2.txt", alone)
    with pytest.raises(snapshot.InputError, match=f"{alone} has no .{lacking} partner.*--allow-missing"):
        read(tmp_path, pair=True)
    assert read(tmp_path, pair=True, allow_missing=True)[2][lacking] is None


def test_a_resume_notices_a_changed_partner(tmp_path):
    make(tmp_path, "1.wav", "1.txt")
    before = plan(tmp_path, pair=True).parts()
    write(tmp_path / "1.txt", "other")
    assert plan(tmp_path, pair=True).parts() != before


@pytest.mark.parametrize("options", [{"decode": True}, {"file_column": "a"}])
def test_options_that_would_do_nothing(tmp_path, options):
    with pytest.raises(snapshot.InvalidArgumentError, match="goes with"):
        read(*make(tmp_path, "1.wav"), **options)
