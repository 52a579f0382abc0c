"""`pad` for arrays of any number of axes, `pad_lengths`, and what is stacked after `map`."""

import numpy as np
import pytest

import snapshot

ROWS = [
    {
        "mel": np.full((3, 2 + n % 4), n, np.float32),
        "clip": np.full((1 + n % 2, 2, 1 + n % 3), n, np.uint8),
        "boxes": [[n, 1.5]] * (n % 3),
        "mask": None if n == 4 else np.ones((1 + n % 2, 2), bool),
        "image": np.full((2, 2), n),
        "tokens": list(range(n)),
        "name": str(n),
    }
    for n in range(1, 9)
]
AXES = {"mel": 1, "clip": 0, "boxes": 0, "mask": 0, "image": 0, "tokens": 0}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    snapshot.save(ROWS, path := tmp_path_factory.mktemp("arrays") / "s")
    return snapshot.load(path)


@pytest.mark.parametrize("options", [{}, {"map": dict}], ids=str)
@pytest.mark.parametrize("format_", ["numpy", "torch", "python"])
def test_each_row_lies_in_a_corner_of_its_padding(dataset, format_, options):
    batches = list(dataset.loader(3, pad=0, pad_lengths=True, format=format_, **options))
    for number, row in enumerate(ROWS):
        batch = batches[number // 3]
        assert batch["name"][number % 3] == row["name"] and "name_length" not in batch
        for name, axis in AXES.items():
            padded = np.asarray(batch[name])[number % 3]
            own = np.zeros((0, 2)) if row[name] is None or not len(row[name]) else np.asarray(row[name])
            assert np.array_equal(padded[tuple(map(slice, own.shape))], own) and padded.sum() == own.sum()
            assert batch[f"{name}_length"][number % 3] == own.shape[axis]
    assert [np.shape(batch["clip"]) for batch in batches] == [(3, 2, 2, 3), (3, 2, 2, 3), (2, 2, 2, 3)]
    assert format_ == "python" or np.asarray(batches[0]["clip"]).dtype == np.uint8


def test_one_row_does_not_show_which_axis_varies(dataset):
    frames = [row["mel"].shape[1] for row in ROWS]
    for options in [{"pad_lengths": True}, {"pad_lengths": {"mel": -1}, "map": dict}]:
        batches = list(dataset.loader(1, pad={"mel": -1, "boxes": 0}, pad_multiple=4, **options))
        assert [batch["mel_length"].item() for batch in batches] == frames
        assert [batch["mel"].shape for batch in batches] == [(1, 3, 4 if n <= 4 else 8) for n in frames]
        assert batches[2]["boxes"].shape == (1, 0, 2)


@pytest.mark.parametrize("format_", ["numpy", "torch"])
def test_after_map_a_column_is_stacked_in_every_batch_or_in_none(dataset, format_):
    mels = dataset.select_columns("mel").take([0, 4, 1, 2])
    assert [type(batch["mel"]) for batch in mels.loader(2, map=dict, pad={"mel": None}, format=format_)] == [list] * 2
    with pytest.raises(snapshot.InvalidArgumentError, match=r"\(3, 4\) and \(3, 5\).*pad={'mel': 0}.*{'mel': None}"):
        list(mels.loader(2, map=dict, format=format_))


def test_mistakes(dataset):
    for options, message in [
        ({"pad_lengths": True}, "Give pad too"),
        ({"pad": 0, "pad_lengths": 1}, "True, False or"),
        ({"pad": 0, "pad_lengths": {"mel": 2}}, "axis 2"),
        ({"pad": 0, "pad_lengths": {"name": 0}}, "pad_lengths names 'name'"),
        ({"pad": {"nothing": None}, "format": "python"}, "pad names 'nothing'"),
        ({"pad": {"clip": -1}}, "does not fit"),
        ({"pad": 0, "pad_lengths": True, "map": lambda row: row["mel"]}, "must be dicts"),
        ({"pad": 0, "pad_lengths": True, "map": lambda row: {"x": [1], "x_length": 1}}, "have already"),
        ({"pad": 0, "map": lambda row: [[1], [2, 3]]}, "differ in length"),
        ({"pad": 0, "map": lambda row: np.ones((1,) * int(row["name"]))}, "number of axes"),
    ]:
        with pytest.raises(snapshot.InvalidArgumentError, match=message):
            list(dataset.loader(3, **options))
