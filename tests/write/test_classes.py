"""Labels keep their meaning, wherever rows with unlike classes meet in a save."""

import gzip
import os

import datasets
import pytest

import snapshot
from tests.write.sources.reading import saved, write


def pets(folder, *names):
    for name in names:
        write(folder / name / "1.png", name)
    return snapshot.files(folder, labels="folder")


def hub(names, column="label"):
    features = datasets.Features({"name": datasets.Value("string"), column: datasets.ClassLabel(names=names)})
    return datasets.Dataset.from_dict({"name": [*names, None], column: [*range(len(names)), -1]}, features)


def check(dataset, classes, column="label"):
    """Each row says which class it is of."""
    assert dataset.metadata["classes"] == classes
    for row in dataset:
        name = row.get("name") or row.get("bytes")
        assert row[column] == (classes.index(os.fsdecode(name)) if name else -1)


@pytest.mark.parametrize("options", [{}, {"map": dict, "workers": 2}, {"map": dict, "map_batch_size": 2}], ids=str)
def test_appended_folders(tmp_path, options):
    snapshot.save(pets(tmp_path / "a", "cat", "dog"), tmp_path / "out")
    snapshot.save(pets(tmp_path / "b", "ant", "cat", "dog"), tmp_path / "out", mode="append", **options)
    check(snapshot.load(tmp_path / "out"), ["cat", "dog", "ant"])
    check(snapshot.load(tmp_path / "out", version=1), ["cat", "dog"])


def test_an_append_that_is_resumed_and_a_resume_that_gains_a_class(tmp_path):
    def once(row):
        return row if (tmp_path / "mended").exists() or row["bytes"] != b"dog" else 1 / 0

    out, more = tmp_path / "out", pets(tmp_path / "b", "ant", "dog")
    snapshot.save(pets(tmp_path / "a", "cat", "dog"), out)
    with pytest.raises(snapshot.SaveFailedError):
        snapshot.save(more, out, map=once, mode="append")
    (tmp_path / "mended").touch()
    assert snapshot.save(more, out, map=once, mode="resume").rows == 4
    check(snapshot.load(out), ["cat", "dog", "ant"])

    snapshot.save(more, out, mode="overwrite")
    assert snapshot.save(pets(tmp_path / "b", "bee"), out, mode="resume", force=True).rows == 3
    check(snapshot.load(out), ["ant", "dog", "bee"])


@pytest.mark.parametrize("column", ["label", "kind"])
@pytest.mark.parametrize("form", ["object", "iterable", "numpy", "torch", "table", "snapshot"])
def test_an_appended_class_label(tmp_path, form, column):
    data = hub(["dog", "ant", "cat"], column)
    forms = {
        "object": lambda: data,
        "iterable": data.to_iterable_dataset,
        "table": lambda: data.data.table,
        "snapshot": lambda: saved(tmp_path, data),
    }
    first = hub(["cat", "dog"], column)
    if form not in forms:
        first, data = (each.with_format(form, [column], output_all_columns=True) for each in (first, data))
    snapshot.save(first, tmp_path / "out")
    snapshot.save(forms.get(form, lambda: data)(), tmp_path / "out", mode="append")
    check(snapshot.load(tmp_path / "out"), ["cat", "dog", "ant"], column)


def test_parquet_through_a_pipe(tmp_path):
    def append(names):
        hub(names).to_parquet(tmp_path / "a.parquet")
        reading, writing = os.pipe()
        with open(reading), open(writing, "wb") as pipe:
            pipe.write((tmp_path / "a.parquet").read_bytes())
            pipe.close()
            snapshot.save(snapshot.files(f"/dev/fd/{reading}", format="parquet"), tmp_path / "out", mode="append")

    snapshot.save(hub(["cat", "dog"]), tmp_path / "out")
    append(["dog", "cat"])
    check(snapshot.load(tmp_path / "out"), ["cat", "dog"])
    with pytest.raises(snapshot.InputError, match="not known when the save began"):
        append(["ant"])


def test_inputs_with_unlike_classes(tmp_path):
    for number, names in enumerate([["dog", "cat"]] * 5 + [["ant", "cat"]]):
        hub(names).to_parquet(tmp_path / f"in/{number}.parquet")
    write(tmp_path / "in/0.parquet.gz", gzip.compress((tmp_path / "in/0.parquet").read_bytes()))
    (tmp_path / "in/0.parquet").unlink()
    check(saved(tmp_path, tmp_path / "in"), ["dog", "cat", "ant"])
    hub(["bee", "dog"]).save_to_disk(tmp_path / "arrow")
    snapshot.save(hub(["emu", "ant"]), tmp_path / "old")
    everything = snapshot.files(tmp_path / "in", tmp_path / "arrow", tmp_path / "old")
    check(saved(tmp_path, everything, map=dict), ["dog", "cat", "ant", "bee", "emu"])


def test_several_columns_of_classes_and_names_that_repeat(tmp_path):
    def tagged(labels, tags):
        features = datasets.Features(
            label=datasets.ClassLabel(names=labels), words=datasets.List({"tag": datasets.ClassLabel(names=tags)})
        )
        return datasets.Dataset.from_list([{"label": 0, "words": [{"tag": 1}, {"tag": None}, {"tag": 0}]}], features)

    snapshot.save(tagged(["a", "b"], ["O", "B"]), tmp_path / "out")
    snapshot.save(tagged(["b"], ["I", "O"]), tmp_path / "out", mode="append")
    dataset = snapshot.load(tmp_path / "out")
    assert dataset.metadata == {"classes": {"label": ["a", "b"], "words.tag": ["O", "B", "I"]}}
    assert dataset[1] == {"label": 1, "words": [{"tag": 0}, {"tag": None}, {"tag": 2}]}

    cranes = saved(tmp_path, [{"label": 1}, {"label": 2}], metadata={"classes": ["ant", "crane", "crane"]})
    snapshot.save([{"label": 0}], tmp_path / "birds", metadata={"classes": ["crane", "crane"]})
    snapshot.save(cranes, tmp_path / "birds", mode="append")
    assert list(snapshot.load(tmp_path / "birds")["label"]) == [0, 0, 1]


def test_classes_that_the_caller_names(tmp_path):
    out, data = tmp_path / "out", pets(tmp_path / "a", "n01", "n02")
    snapshot.save(data, out, metadata={"classes": ["cat", "dog"]})
    snapshot.save(data, out, mode="resume")
    for add in (lambda **options: snapshot.save([{"label": 0}], out, **options), lambda **o: snapshot.Writer(out, **o)):
        with pytest.raises(snapshot.SchemaError, match="would change their meaning"):
            add(mode="append", metadata={"classes": ["ant", "cat", "dog"]})
    snapshot.save([{"label": 2}], out, mode="append", metadata={"classes": ["cat", "dog", "ant"]})
    snapshot.save([{"label": 0}], out, mode="append", metadata={"classes": ["cat"]})
    assert snapshot.load(out).metadata == {"classes": ["cat", "dog", "ant"]}
    assert list(snapshot.load(out)["label"]) == [0, 1, 2, 0]
