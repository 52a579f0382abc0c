"""`concat` and `mix` match classes by name."""

import pickle

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import snapshot


@pytest.fixture
def labelled(saved):
    def make(*classes, column="label"):
        rows = [{"name": name, column: label} for label, name in enumerate(classes)] + [{"name": None, column: -1}]
        return saved(rows, metadata={"classes": list(classes)})

    return make


def check(rows, classes, column="label"):
    assert [row[column] for row in rows] == [classes.index(row["name"]) if row["name"] else -1 for row in rows]


def test_concat(labelled):
    a, b = labelled("cat", "dog"), labelled("ant", "dog", "cat")
    both, classes = snapshot.concat([a, b]), ["cat", "dog", "ant"]
    assert both.metadata == {"classes": classes}
    for rows in (both, both[::-1], pickle.loads(pickle.dumps(both)), both.loader(shuffle=True)):
        check(list(rows), classes)
    assert list(both["label"]) == both.to_arrow()["label"].to_pylist() == [0, 1, -1, 2, 1, 0, -1]
    assert list(both.filter(pc.field("label") == 0)["name"]) == ["cat", "cat"]
    assert list(both.select_columns("name"))[3] == {"name": "ant"}
    check(list(snapshot.concat([labelled("emu", "dog"), both])), ["emu", "dog", "cat", "ant"])


def test_views_of_columns(labelled):
    a, b = labelled("cat", "dog"), labelled("dog", "cat")
    renamed = snapshot.concat(each.rename_columns({"label": "y"}) for each in (a, b))
    assert renamed.metadata == {"classes": ["cat", "dog"], "class_column": "y"}
    check(list(renamed), ["cat", "dog"], "y")
    assert list(snapshot.concat([a["label"], b["label"]])) == [0, 1, -1, 1, 0, -1]
    assert len(list(snapshot.concat(each.select_columns("name") for each in (a, b)))) == 6


def test_labels_that_cannot_be_matched(labelled, saved):
    a, b = labelled("cat", "dog", column="y"), labelled("dog", "cat", column="y")
    with pytest.raises(snapshot.SchemaError, match=r"no column 'label'.*rename_columns"):
        snapshot.concat([a, b])
    check(list(snapshot.concat(each.rename_columns({"y": "label"}) for each in (a, b))), ["cat", "dog"])
    many = saved([{"label": 0}], metadata={"classes": list(range(200))})
    narrow = saved(pa.table({"label": pa.array([0], pa.int8())}), metadata={"classes": ["cat"]})
    with pytest.raises(snapshot.SchemaError, match="int8"):
        list(snapshot.concat([many, narrow]))


def test_mix(labelled):
    mixture = snapshot.mix({"a": labelled("cat", "dog"), "b": labelled("ant", "cat")}, stop=30, source_column="of")
    assert mixture.metadata == {"classes": ["cat", "dog", "ant"]}
    rows = list(mixture.loader(shuffle=True))
    assert {row["name"] for row in rows} == {"cat", "dog", "ant", None}
    check(rows, ["cat", "dog", "ant"])


@pytest.mark.parametrize(
    "join", [lambda a, b: snapshot.concat([a, b]), lambda a, b: snapshot.mix({"a": a, "b": b}, stop=4)]
)
def test_a_resumed_loader_keeps_the_numbers_of_its_versions(tmp_path, labelled, join):
    snapshot.save([{"name": "cat", "label": 0}], tmp_path / "a", metadata={"classes": ["cat"]})
    b = labelled("dog", "emu")
    loader = join(snapshot.load(tmp_path / "a"), b).loader()
    next(iter(loader))
    state = loader.state_dict()
    snapshot.save([{"name": "ant", "label": 1}], tmp_path / "a", mode="append", metadata={"classes": ["cat", "ant"]})
    resumed = join(snapshot.load(tmp_path / "a"), b).loader()
    resumed.load_state_dict(state)
    check(list(resumed), ["cat", "dog", "emu"])
