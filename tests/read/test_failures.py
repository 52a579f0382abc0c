"""Rows on which `map` fails."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image

import snapshot
import snapshot.torch
from tests.support.loading import flat, ids, numbered

BAD = {0, 9, 20, 21, 22, 23}
WAYS = [{}, {"threads": 2}, {"num_workers": 2}]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("failures") / "s", 28)


def picky(row):
    if row["id"] in BAD:
        raise OSError(f"cannot open {row['id']}")
    return row


def loader_of(source, batch=4, **options):
    return snapshot.torch.DataLoader(source, batch, **{"map": picky, "format": "numpy"} | options)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("remainder", ["keep", "mask"])
def test_failed_rows_are_left_out_and_listed(dataset, way, remainder):
    loader = loader_of(dataset, max_errors=6, remainder=remainder, **way)
    for _ in range(2):  # the same rows do not count again
        batches = list(loader)
        kept = [batch["id"][batch.get("valid", ...)].tolist() for batch in batches]
        assert flat(kept) == [n for n in range(28) if n not in BAD] and BAD.isdisjoint(flat(ids(batches)))
        assert [len(batch["id"]) for batch in batches] == ([3, 4, 3, 4, 4, 4] if remainder == "keep" else [4] * 7)
    assert loader.skipped.to_pylist() == [
        {"source": None, "row_id": n, "error": f"OSError: cannot open {n}"} for n in sorted(BAD)
    ]


@pytest.mark.parametrize("batch", [None, 1, 4])
def test_a_resumed_run_has_the_same_stand_ins(dataset, batch):
    mixture = snapshot.mix({"low": dataset[:14], "high": dataset[14:]}, stop=28, source_column="from")
    first, second = (mixture.loader(batch, map=picky, max_errors=6, remainder="pad", exclude=[19]) for _ in range(2))
    whole = [np.ravel(each["id"]).tolist() for each in first]
    second.seek(8)
    assert [np.ravel(each["id"]).tolist() for each in second] == whole[8 // (batch or 1) :]
    assert len(flat(whole)) == 28 and {19, *BAD}.isdisjoint(flat(whole))
    assert sorted(first.skipped["source"].to_pylist()) == ["high"] * 4 + ["low"] * 2
    assert len(list(mixture.loader(map=picky, exclude=first.skipped))) == 22


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_an_error_names_its_row_and_does_not_end_the_epoch(dataset, way):
    loader, seen = loader_of(dataset[1:], **way), []
    batches = iter(loader)
    for _ in range(7):
        try:
            seen.append(int(next(batches)["id"][0]))
        except OSError as error:
            seen.append((error.__notes__[0].split(" of ")[0].split()[-1], loader.position))
    assert seen == [1, 5, ("9", 8), 13, ("20", 16), ("21", 20), 25]
    assert (next(batches, None), loader.epoch) == (None, 1)


def test_errors_say_what_to_do(dataset):
    with pytest.raises(OSError, match=r"id 20 of .*, the source 'a'. That is one more than max_errors=2"):
        list(snapshot.mix({"a": dataset}, stop=28).loader(4, map=picky, max_errors=2))
    for function, message in [(lambda row: None, "gave None"), (lambda row: (yield row), "gave a generator")]:
        with pytest.raises(snapshot.InvalidArgumentError, match=f"(?s){message}.*id 0 of"):
            list(dataset.loader(4, map=function, max_errors=99))
    with pytest.raises(ZeroDivisionError, match="every row that was tried"):
        list(dataset.loader(2, map=lambda row: 1 // 0, max_errors=99, shuffle=True))


def test_a_packed_row_is_named_by_its_documents(path):
    snapshot.save([[1, 1, 1], [2, 2, 2], [0, 3]], path)
    loader = snapshot.load(path).pack(4).loader(1, map=lambda row: 1 // int(row["input_ids"].min()), max_errors=1)
    assert (len(list(loader)), loader.skipped["row_id"].to_pylist()) == (1, [1, 2])


def test_a_stored_image_that_cannot_be_decoded(path, monkeypatch):
    snapshot.save([{"id": n, "image": Image.new("L", (n + 1, 1))} for n in range(5)], path)

    def load_image(data):
        if (image := Image.open(io.BytesIO(data))).width == 3:
            raise OSError("image file is truncated")
        return image

    monkeypatch.setattr("snapshot._format.images.load_image", load_image)
    loader = snapshot.load(path).loader(2, map=lambda row: row["image"].width, max_errors=1)
    assert (list(itertools.chain(*loader)), loader.skipped["row_id"].to_pylist()) == ([1, 2, 4, 5], [2])
