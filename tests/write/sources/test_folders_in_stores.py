"""What needs a look beside the matched files works through a URL too."""

import fsspec
import pytest

import snapshot
from tests.write.sources.reading import DATA, items, items_in_steps, plan, read


def test_datasets_on_s3(s3):
    url, options = s3.url, {"storage_options": s3.options}
    fs, top = fsspec.url_to_fs(url, **s3.options)
    for name in ("hub", "megatron", "mds/merged", "webdataset"):
        fs.put(str(DATA / name), f"{top}/{name}", recursive=True)
    for name in ("val/ant/_DSC1.png", "val/bee/.keep", "val/dog/3.png", "train/cat/2.png", "train/dog/4.png"):
        fs.pipe_file(f"{top}/pets/{name}", b"x")
    fs.pipe_file(f"{top}/pets/val/metadata.csv", b"file_name,n\nant/_DSC1.png,1\ndog/3.png,3\n")

    assert read(f"{url}/hub", split="test", **options) == read(DATA / "hub", split="test")
    assert items_in_steps(plan(f"{url}/mds/merged", **options), 300) == read(DATA / "mds/merged")
    assert read(f"{url}/webdataset/shard-{{000..002}}.tar.gz", **options) == read(DATA / "webdataset")
    documents = items_in_steps(plan(f"{url}/megatron/web_text_document", **options), 30)
    assert [len(row["input_ids"]) for row in documents] == [3, 3, 0, 1, 20]
    rows = read(f"{url}/pets/val", labels="folder", **options)
    assert [(row["label"], row["n"]) for row in rows] == [(0, 1), (3, 3)]


def test_an_input_that_is_replaced_by_one_of_its_size(every_s3):
    fs, top = fsspec.url_to_fs(every_s3.url, **every_s3.options)
    fs.pipe_file(f"{top}/a.txt", b"old\n" * 50_000)
    source = plan(every_s3.url, storage_options=every_s3.options)
    with source._file(0).open_stored(ahead=4) as under_way:
        assert under_way.read(4) == b"old\n"
        fs.pipe_file(f"{top}/a.txt", b"new\n" * 50_000)
        with pytest.raises(snapshot.SourceChangedError, match=r"a\.txt was replaced"):
            under_way.read(4)
    with pytest.raises(snapshot.SourceChangedError, match=r"a\.txt was replaced"):
        items(source)
