"""Skipped items are mapped again, each once, and no others."""

import gzip
import os

import pytest

import snapshot
from tests.support.rows import round_trip
from tests.write.sources.reading import write

BAD = (0, 7, 8, 1500, 2999)
GOOD = [n for n in range(3000) if n not in BAD]


def picky(n):
    if n in BAD:
        raise ValueError("not this one")
    return n


def retried(data, path, map_, **options):
    return round_trip(data, path, map=map_, mode="resume", retry_skipped=True, **options)


def lines(numbers):
    return "".join(f"{n}\n" for n in numbers)


@pytest.mark.parametrize("batch", [None, 64])
@pytest.mark.parametrize("kind", ["list", "iterator", "files"])
def test_only_the_skipped_are_mapped(tmp_path, path, kind, batch):
    write(tmp_path / "in" / "a.jsonl", lines(range(5)))
    write(tmp_path / "in" / "b.jsonl.gz", gzip.compress(lines(range(5, 10)).encode()))
    write(tmp_path / "in" / "c.jsonl", lines(range(10, 3000)))
    data = {"list": lambda: list(range(3000)), "iterator": lambda: iter(range(3000)), "files": lambda: tmp_path / "in"}
    data = data[kind]

    def of(function):
        return {"map": (lambda ns: list(map(function, ns))) if batch else function, "map_batch_size": batch}

    def again(function, **options):
        return round_trip(data(), path, mode="resume", retry_skipped=True, **of(function), **options)

    assert snapshot.save(data(), path, max_errors=5, **of(picky)).skipped == 5
    snapshot.clean(path)
    assert again(lambda n: picky(n) if n in (8, 2999) else -n, max_errors=2) == [*GOOD, 0, -7, -1500]
    status = snapshot.status(path)
    assert (status.version, status.skipped) == (2, 2)
    assert ("line 4 of" if kind == "files" else "item 8") in status.skipped_items[0].item
    for _ in range(2):
        assert again(lambda n: -n) == [*GOOD, 0, -7, -1500, -8, -2999]
    assert (snapshot.status(path).version, snapshot.status(path).skipped) == (3, 0)


def test_on_workers_and_in_a_bucket(s3):
    options = {"storage_options": s3.options}
    snapshot.save(range(3000), s3.url, map=picky, max_errors=5, **options)
    snapshot.save(range(3000), s3.url, map=abs, mode="resume", retry_skipped=True, workers=2, **options)
    assert list(snapshot.load(s3.url, **options)) == [*GOOD, *BAD]


@pytest.mark.parametrize("batch", [None, 3])
def test_rows_that_an_item_gave_before_it_failed_are_not_repeated(path, batch):
    def failing_after(count):
        def explode(item):
            for n in range(4):
                if n == count and (item[0] if batch else item) == 3:
                    raise ValueError("no further")
                yield [int(each) * 10 + n for each in item] if batch else item * 10 + n

        return explode

    options = {"map_batch_size": batch, "max_errors": 1}
    snapshot.save(range(9), path, map=failing_after(2), **options)
    if batch:
        with pytest.raises(snapshot.SourceChangedError, match="map_batch_size=3"):
            retried(range(9), path, failing_after(4), map_batch_size=2)
    for count in (1, 3, 4):
        rows = retried(range(9), path, failing_after(count), **options)
    assert sorted(rows) == [item * 10 + n for item in range(9) for n in range(4)]


def test_a_retry_that_fails_goes_on(path):
    snapshot.save(range(3000), path, map=picky, max_errors=5)
    with pytest.raises(snapshot.SaveFailedError, match="item 8"):
        retried(range(3000), path, lambda n: picky(n) if n == 8 else n)
    with pytest.raises(snapshot.SourceChangedError, match="retry_skipped=True"):
        snapshot.save(range(3000), path, map=abs, mode="resume")
    assert retried(range(3000), path, abs) == [*GOOD, *BAD]
    assert snapshot.save(range(3000), path, map=abs, mode="resume").version == 2
    assert round_trip(range(3000), path, map=abs, mode="cache") == list(range(3000))  # its rows came from three maps


def test_after_files_were_added_and_with_the_same_map(tmp_path, path):
    def fetch(n):
        return n if os.path.lexists(tmp_path / "the server is up") else picky(n)  # which no save observes

    for name, numbers in {"b": [6, 7], "a": [0, 1]}.items():
        write(tmp_path / "in" / f"{name}.jsonl", lines(numbers))
        snapshot.save(tmp_path / "in", path, map=fetch, mode="cache", max_errors=1)
    (tmp_path / "the server is up").touch()
    assert retried(tmp_path / "in", path, fetch) == [6, 1, 0, 7]
    assert snapshot.save(tmp_path / "in", path, map=fetch, mode="cache").version == 3


def test_a_line_that_cannot_be_parsed_stays_skipped_until_it_is_mended(tmp_path, path):
    file = write(tmp_path / "a.jsonl", "1\n{\n3\n")
    snapshot.save(file, path, max_errors=1)
    assert retried(file, path, None, max_errors=1) == [1, 3]
    assert "line 2" in snapshot.status(path).skipped_items[0].item
    write(tmp_path / "a.jsonl", "1\n2\n3\n")
    with pytest.raises(snapshot.SourceChangedError, match=r"a\.jsonl changed.*mode='cache'"):
        retried(file, path, None)


def test_an_iterator_must_give_the_same_item(path):
    snapshot.save(iter([1, 7]), path, map=picky, max_errors=1)
    for other in ([1, 9], [1]):
        with pytest.raises(snapshot.SourceChangedError, match="does not repeat itself"):
            retried(iter(other), path, abs)
    assert retried(iter([1, 7]), path, abs) == [1, 7]
