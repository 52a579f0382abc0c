import gzip

import pytest

import snapshot
from tests.write.sources.reading import DATA, items, items_in_steps, plan, read, saved, warned, write
from tests.write.sources.samples import tar

SAMPLES = [
    {"__key__": f"{'long' * 30 * (i % 2)}v1.0/{i}", "jpg": bytes([i]) * 700, "seg.png": b"", "cls": b"%d" % i}
    for i in range(6)
]
MEMBERS = [(f"{s['__key__']}.{suffix}", s[suffix]) for s in SAMPLES for suffix in s if suffix != "__key__"]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_webdataset_samples_wherever_the_shard_is_cut(tmp_path, compress):
    path = write(tmp_path / "a.tar", compress(tar([("._0.jpg", b"junk"), *MEMBERS])))
    assert items_in_steps(plan(path), 900) == SAMPLES
    assert list(saved(tmp_path, path)) == SAMPLES


def test_a_plain_shard_splits_at_its_samples(tmp_path):
    source = plan(write(tmp_path / "a.tar", tar(MEMBERS)))
    starts = sorted({source.boundary(unit) for unit in range(0, source.units, 100)})
    assert [items(source, start, start + 1) for start in starts] == [[sample] for sample in SAMPLES] + [[]]


@pytest.mark.parametrize("length", [0, 700, 1536, 2048, 3072, 3100])
def test_a_cut_off_shard_is_refused(tmp_path, length):
    with pytest.raises(snapshot.InputError, match="cut off"):
        items_in_steps(plan(write(tmp_path / "a.tar", tar(MEMBERS)[:length])), 1000)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (tar([("a.jpg", b"1"), ("a.jpg", b"2")]), "twice"),
        (tar([("a.jpg", b"1"), ("b.jpg", "a.jpg")]), "is a link"),
        (tar(MEMBERS) * 2, "after the end of the archive"),
    ],
    ids=range(3),
)
def test_shards_that_would_lose_members(tmp_path, content, problem):
    with pytest.raises(snapshot.InputError, match=problem):
        read(write(tmp_path / "a.tar", content))


@pytest.fixture
def pets(tmp_path):
    for name in ["dog/2.JPG", "dog/1.png", "cat/3.wav", "cat/.DS_Store"]:
        write(tmp_path / "pets" / name, name)
    return tmp_path / "pets"


def test_labels_come_from_folders(tmp_path, pets):
    dataset = saved(tmp_path, snapshot.files(pets, labels="folder"))
    expected = [("cat/3.wav", 0), ("dog/1.png", 1), ("dog/2.JPG", 1)]
    assert list(dataset) == [{"path": path, "bytes": path.encode(), "label": label} for path, label in expected]
    assert dataset.metadata["classes"] == ["cat", "dog"]


def test_a_list_of_files_gives_the_same_rows_as_their_folder(pets):
    assert read(*sorted(pets.glob("[cd]*/[0-9]*")), labels="folder") == read(pets, labels="folder")


def test_a_file_outside_the_class_folders_has_no_label(pets):
    write(pets / "stray.png", "")
    with pytest.raises(snapshot.InputError, match="folder named after its class"):
        read(pets, labels="folder")


def test_any_file_can_be_stored_as_it_is(tmp_path):
    content = gzip.compress(b"{}")
    write(tmp_path / "a.jsonl.gz", content)
    write(tmp_path / "caf\udce9", b"")
    rows = [{"path": "a.jsonl.gz", "bytes": content}, {"path": "caf\\xe9", "bytes": b""}]
    assert items_in_steps(plan(tmp_path, format="bytes"), 1) == rows


def test_shards_named_with_braces():
    rows = [{"__key__": f"s{n}", "cls": b"%d" % n, "txt": b"text %d" % n} for n in range(5)]
    assert warned(DATA / "webdataset" / "shard-{000..002}.tar.gz") == (rows, "")


def test_members_that_the_webdataset_library_passes_over(tmp_path):
    import webdataset

    path = write(tmp_path / "0.tar", tar([("v1.0/README", b"r"), ("__meta__/x.json", b"m"), ("a.JPG", b"1")]))
    everything = [{"__key__": "v1.0/README", "": b"r"}, {"__key__": "__meta__/x", "json": b"m"}]
    everything.append({"__key__": "a", "JPG": b"1"})
    assert warned(path, members="all") == warned(tmp_path / "{0..0}.tar", members="all") == (everything, "")
    samples = webdataset.WebDataset(str(path), shardshuffle=False)
    like_the_library = [
        {k: v for k, v in sample.items() if k not in ("__url__", "__local_path__")} for sample in samples
    ]
    assert warned(path) == warned(tmp_path / "{0..0}.tar") == (like_the_library, "")
    assert like_the_library == [{"__key__": "a", "jpg": b"1"}]
    assert items_in_steps(plan(path, members="webdataset"), 300) == like_the_library


def test_a_member_without_a_suffix_inside_a_sample(tmp_path):
    path = write(tmp_path / "a.tar", tar([("a.jpg", b"1"), ("LICENSE", b""), ("a.cls", b"2")]))
    with pytest.raises(snapshot.InputError, match="pass over LICENSE between them"):
        read(path, members="all")
    assert read(path) == [{"__key__": "a", "jpg": b"1", "cls": b"2"}]
    with pytest.raises(snapshot.InputError, match=r"no samples.*LICENSE"):
        read(write(path, tar([("LICENSE", b"")])))


def test_decoded_samples(tmp_path):
    members = [("a.jpg", b"1"), ("a.cls", b"7\n"), ("a.en.txt", "é\n".encode()), ("a.json", b'{"n": [1]}')]
    path = write(tmp_path / "a.tar", tar([*members, ("b.cls", b"cat"), ("b.jpg", b"2")]))
    with pytest.raises(snapshot.InputError, match=r"Cannot decode b\.cls in"):
        read(path, decode=True)
    rows = saved(tmp_path, snapshot.files(path, decode=True), max_errors=1)
    assert list(rows) == [{"__key__": "a", "jpg": b"1", "cls": 7, "en.txt": "é\n", "json": {"n": [1]}}]
