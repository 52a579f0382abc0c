"""What needs a look beside the matched files works through a URL too."""

import fsspec

from tests.write.sources.reading import DATA, items_in_steps, plan, read, warned


def test_datasets_and_warnings_on_s3(s3):
    url, options = s3.url, {"storage_options": s3.options}
    fs, top = fsspec.url_to_fs(url, **s3.options)
    for name in ("hub", "megatron", "mds/merged", "webdataset"):
        fs.put(str(DATA / name), f"{top}/{name}", recursive=True)
    for name in ("ant/1.png", "ant/_DSC2.png", "bee/.keep", "cat/3.png"):
        fs.pipe_file(f"{top}/pets/{name}", b"x")
    fs.pipe_file(f"{top}/pets/metadata.csv", b"file_name,n\nant/1.png,1\ncat/3.png,3\n")

    assert read(f"{url}/hub", split="test", **options) == read(DATA / "hub", split="test")
    assert items_in_steps(plan(f"{url}/mds/merged", **options), 300) == read(DATA / "mds/merged")
    assert read(f"{url}/webdataset/shard-{{000..002}}.tar.gz", **options) == read(DATA / "webdataset")
    documents = items_in_steps(plan(f"{url}/megatron/web_text_document", **options), 30)
    assert [len(row["input_ids"]) for row in documents] == [3, 3, 0, 1, 20]
    rows, warnings = warned(f"{url}/pets", labels="folder", **options)
    assert [(row["label"], row["n"]) for row in rows] == [(0, 1), (1, 3)]
    assert "ant/_DSC2.png" in warnings and "'bee'" in warnings
