import itertools
import pickle
import random
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import snapshot
from snapshot._read.dataset import rows_of
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.rows.packing import whole_plan
from snapshot._read.rows.packing.documents import LengthScanner
from tests.support.formats import with_format
from tests.support.loading import flat, global_steps

pytestmark = pytest.mark.filterwarnings("ignore:With .* rows on")


def documents(rng, count, length):
    """Every token is distinct, and above 1."""
    tokens = itertools.count(2)
    sizes = [
        rng.choice([0, 1, length - 1, length, length + 1, 3 * length, rng.randrange(2 * length)]) for _ in range(count)
    ]
    return [None if not size and rng.random() < 0.5 else list(itertools.islice(tokens, size)) for size in sizes]


def publish(writer, docs, rng):
    for number, doc in enumerate(docs):
        writer.write({"ids": doc, "labels": doc and [-token for token in doc], "size": len(doc or ()), "name": "x"})
        if rng.random() < 0.08 or number == len(docs) - 1:
            writer.flush()


def saved(path, docs, rng, format_=2):
    with_format(format_, path)
    with snapshot.Writer(path) as writer:
        publish(writer, docs, rng)
    return snapshot.load(path)


def as_row(pieces, length, pad):
    padding = [0] * (length - sum(map(len, pieces)))
    return {
        "ids": flat(pieces) + [pad] * len(padding),
        "position_ids": flat(range(len(piece)) for piece in pieces) + padding,
        "segment_ids": flat([number] * len(piece) for number, piece in enumerate(pieces, 1)) + padding,
    }


def split_model(docs, length, eos=None, pad=0):
    stream = [(n, token) for n, doc in enumerate(docs) if doc for token in doc + [eos] * (eos is not None)]
    rows = [itertools.groupby(stream[at : at + length], lambda pair: pair[0]) for at in range(0, len(stream), length)]
    return [as_row([[token for _, token in piece] for _, piece in row], length, pad) for row in rows]


def plain(rows):
    return [{name: array.tolist() for name, array in row.items()} for row in rows]


def pieces_of(row):
    pairs = itertools.groupby(zip(row["segment_ids"], row["ids"], strict=True), lambda pair: pair[0])
    return [[token for _, token in piece] for segment, piece in pairs if segment]


def firsts(batches):
    return [[tuple(ids) for ids in batch["ids"].tolist()] for batch in batches]


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(whole_plan, "_GROUP_TOKENS", 100)
    monkeypatch.setattr(whole_plan, "_LEAST_ROWS_IN_A_GROUP", 1)


@pytest.mark.parametrize("seed", range(8))
def test_split_against_a_model(path, seed):
    rng = random.Random(seed)
    length, eos = rng.choice([1, 2, 7, 16]), rng.choice([None, 1])
    docs = documents(rng, 80, length)
    ds = saved(path, docs, rng, 1 + seed % 2)
    part = ds.split({"a": 0.7, "b": 0.3})["a"]
    views = [
        (ds, docs),
        (ds.filter(pc.field("size") != length), [doc for doc in docs if len(doc or ()) != length]),
        (snapshot.concat([ds, ds[5:40], ds]), docs + docs[5:40] + docs),
        (snapshot.concat([ds, ds]), docs + docs),
        (ds[::-1], docs[::-1]),
        (part, [row["ids"] for row in part]),
    ]
    for view, own in views:
        packed, expected = view.pack(length, "ids", eos=eos, pad=-7), split_model(own, length, eos, -7)
        assert plain(packed) == expected
        picks = [rng.randrange(len(expected)) for _ in range(9)]
        assert plain(pickle.loads(pickle.dumps(packed)).take(picks)) == [expected[pick] for pick in picks]
        assert plain([packed[-1]]) == expected[-1:]
        assert sorted(map(str, plain(packed.loader(shuffle=True, shuffle_bytes=900)))) == sorted(map(str, expected))
        stats, real = packed.stats, sum(len(flat(pieces_of(row))) for row in expected)
        assert (stats.documents, stats.tokens, stats.truncated) == (sum(map(bool, own)), real, 0)
        assert stats.padding == len(expected) * length - real


@pytest.mark.parametrize("overflow", ["split", "truncate"])
@pytest.mark.parametrize("seed", range(4))
def test_whole_keeps_each_document_that_fits(tmp_path, small_groups, seed, overflow, capsys):
    rng = random.Random(seed)
    length, eos = rng.choice([2, 7, 16]), [None, 1][seed % 2]
    docs = documents(rng, 120, length)
    packs = [
        saved(tmp_path / str(format_), docs, rng, format_).pack(length, "ids", mode="whole", eos=eos, overflow=overflow)
        for format_ in (1, 2)
    ]
    rows = plain(packs[0])
    assert plain(packs[1]) == rows  # whatever the chunks and the format
    ended = [doc + [eos] * (eos is not None) for doc in docs if doc]
    cuts = [
        doc[at : at + length] for doc in ended for at in range(0, 1 if overflow == "truncate" else len(doc), length)
    ]
    assert sorted(flat(map(pieces_of, rows))) == sorted(cuts)
    assert rows == [as_row(pieces_of(row), length, 0) for row in rows]
    stats, lost = packs[1].stats, len(flat(ended)) - len(flat(cuts))
    assert (stats.documents, stats.tokens, stats.truncated) == (len(ended), len(flat(cuts)), lost)
    assert stats.tokens + stats.padding == length * len(rows)
    assert (f"truncated {lost:,} tokens" in capsys.readouterr().err) == (overflow == "truncate")
    assert plain(packs[1].take([5, 0, 5, -1])) == [rows[at] for at in (5, 0, 5, -1)]


def test_whole_pads_little_of_web_like_lengths(path):
    lengths = np.random.default_rng(0).lognormal(6, 1.1, 4000).astype(int) + 1
    lists = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), np.ones(lengths.sum(), np.uint16))
    snapshot.save(pa.table({"ids": lists}), path)
    packed = snapshot.load(path).pack(2048, mode="whole")
    assert packed.stats.padding < 0.01 * packed.stats.tokens
    assert sum(int(batch["ids"].sum()) for batch in packed.loader(64, shuffle=True)) == lengths.sum()


def test_columns_stay_together_and_keep_their_types(path):
    rows = [
        {"ids": np.arange(1, n, dtype=np.uint16), "labels": [-100] * (n - 1), "mask": [True] * (n - 1)} for n in (4, 3)
    ]
    snapshot.save(rows, path)
    eos, pad = {"ids": 9, "labels": 9, "mask": True}, {"labels": -100}
    (batch,) = snapshot.load(path).pack(4, ["ids", "labels", "mask"], eos=eos, pad=pad).loader(2)
    assert {name: (array.dtype.name, array.tolist()) for name, array in batch.items()} == {
        "ids": ("uint16", [[1, 2, 3, 9], [1, 2, 9, 0]]),
        "labels": ("int64", [[-100, -100, -100, 9], [-100, -100, 9, -100]]),
        "mask": ("bool", [[True] * 4, [True, True, True, False]]),
        "position_ids": ("int32", [[0, 1, 2, 3], [0, 1, 2, 0]]),
        "segment_ids": ("int32", [[1, 1, 1, 1], [1, 1, 1, 0]]),
    }
    assert all(array.flags.writeable for array in batch.values())


def test_bare_values_and_the_only_list_need_no_name(tmp_path):
    snapshot.save([[1, 2], None, [3]], tmp_path / "bare")
    snapshot.save([{"text": "a", "tokens": np.ones(3, np.float32)}], tmp_path / "one")
    assert [row["input_ids"].tolist() for row in snapshot.load(tmp_path / "bare").pack(2)] == [[1, 2], [3, 0]]
    one = snapshot.load(tmp_path / "one")
    assert one.pack(3).column_names == ["tokens", "position_ids", "segment_ids"]
    assert one["tokens"].pack(3)["input_ids"][0].tolist() == [1, 1, 1]
    assert one.rename_columns({"tokens": "x"}).pack(4)[0]["x"].tolist() == [1, 1, 1, 0]
    assert list(one[:0].pack(3)) == []


def test_a_packed_view_is_saved_as_its_rows(tmp_path):
    rng = random.Random(0)
    packed = saved(tmp_path / "documents", documents(rng, 50, 8), rng).pack(8, "ids", eos=1)
    snapshot.save(packed, tmp_path / "packed")
    assert plain(snapshot.load(tmp_path / "packed")) == plain(packed)


@pytest.mark.parametrize("mode", ["split", "whole"])
@pytest.mark.parametrize("shuffle", [False, True, "live", "exact"])
def test_steps_are_the_same_on_any_ranks_and_after_any_resume(path, small_groups, mode, shuffle):
    rng = random.Random(1)
    ds = saved(path, documents(rng, 70, 8), rng)

    def loader(rank, world):
        options = {"shuffle": shuffle, "shuffle_bytes": 1500, "remainder": "keep"}
        return ds.pack(8, "ids", mode=mode).loader(12 // world, rank=rank, world_size=world, **options)

    whole, steps, states = loader(0, 1), [], []
    for batch in whole:
        steps += firsts([batch])
        states.append(whole.state_dict())
    for done, (state, world) in enumerate(zip(states[:-1], itertools.cycle([2, 3, 4]), strict=False), 1):
        ranks = [loader(rank, world) for rank in range(world)]
        for each in ranks:
            each.load_state_dict(state)
        assert global_steps(list(map(firsts, ranks))) == steps[done:]
    with pytest.raises(snapshot.StateMismatchError):
        ds.pack(9, "ids", mode=mode).loader(12, shuffle=shuffle, shuffle_bytes=1500).load_state_dict(states[0])


@pytest.mark.parametrize("format_", [1, 2])
@pytest.mark.parametrize("mode", ["split", "whole"])
@pytest.mark.parametrize("shuffle", [False, "live"])
def test_ranks_that_follow_a_save_get_what_later_readers_get(path, small_groups, format_, mode, shuffle):
    def loaders(**how):
        packed = snapshot.load(path, **how).pack(8, "ids", mode=mode, eos=1)
        return [packed.loader(2, shuffle=shuffle, rank=rank, world_size=2) for rank in range(2)]

    rng = random.Random(2)
    docs, got = documents(rng, 240, 8), [[], []]
    with_format(format_, path)
    with snapshot.Writer(path) as writer:
        live = loaders(wait=True, timeout=30)
        loops = list(map(iter, live))
        for start in range(0, 240, 60):
            publish(writer, docs[start : start + 60], rng)
            for rank, loop in enumerate(loops):
                got[rank] += firsts(itertools.islice(loop, 3 + rank))
        state = live[0].state_dict()
    early = len(got[0])
    got = [some + firsts(loop) for some, loop in zip(got, loops, strict=True)]
    assert got == list(map(firsts, loaders()))
    resumed = loaders()[0]
    resumed.load_state_dict(state)
    assert firsts(resumed) == got[0][early:]


@pytest.mark.parametrize("format_", [1, 2])
def test_only_format_1_is_scanned_and_says_so(path, format_, capsys):
    rng = random.Random(3)
    ds = saved(path, documents(rng, 30, 8), rng, format_)
    for view, mode in [(ds, "split"), (ds, "whole"), (ds[3:], "split")]:
        packed = view.pack(8, "ids", mode=mode)
        assert len(packed) == len(list(packed))
        assert capsys.readouterr().err.count("pack scans") == (format_ == 1)


@pytest.mark.parametrize("mode", ["split", "whole"])
def test_a_pickle_is_not_scanned_again(path, small_groups, mode, capsys):
    rng = random.Random(4)
    packed = saved(path, documents(rng, 60, 8), rng, 1).pack(8, "ids", mode=mode)
    rows = plain(packed)
    assert "pack scans" in capsys.readouterr().err
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(packed))))
    with mock.patch.object(LengthScanner, "_by_reading", side_effect=AssertionError):
        assert (plain(copy), copy.stats) == (rows, packed.stats)


@pytest.mark.parametrize("mode", ["split", "whole"])
def test_a_few_rows_of_a_long_document_do_not_hold_all_of_it(path, mode):
    docs = [np.arange(1, count, dtype=np.int32) for count in (65, 448_001, 5)]
    snapshot.save([{"ids": doc, "labels": -doc} for doc in docs], path)
    packed, picks = (
        snapshot.load(path).pack(64, ["ids", "labels"], mode=mode, pad={"labels": 0}, overflow="split"),
        [7001, 0, 3000, 1],
    )
    rows = list(packed.take(picks))
    expected = [[1, 2, 3, 4] + [0] * 60, [*range(1, 65)], [*range(191_937, 192_001)], [*range(1, 65)]]
    assert [row["ids"].tolist() for row in rows] == [(-row["labels"]).tolist() for row in rows] == expected
    held = rows_of(packed).load(np.array(picks), None, ReadContext(True)).blocks
    assert [[(len(tokens), len(tokens.base)) for tokens in block] for block in held] == [[(196, 196 * 4)] * 2]


@pytest.mark.parametrize("mode", ["split", "whole"])
def test_a_late_column_is_waited_for_with_a_notice(path, mode, capsys):
    with snapshot.Writer(path, exact=True) as writer:
        writer.write({"text": "a"})
        writer.flush()
        late, wrong = (snapshot.load(path, wait=True, timeout=0.05).pack(2, name, mode=mode) for name in ("ids", "idz"))
        for packed, name in ((late, "'ids'"), (wrong, "'idz'")):
            with pytest.raises(snapshot.WaitTimeoutError):
                next(iter(packed))
            (said,) = [line for line in capsys.readouterr().err.splitlines() if "pack waits" in line]
            assert name in said and said.endswith("so far are: text")
        for row in ({"ids": []}, {"ids": [1, 2, 3]}, {"text": "b"}):
            writer.write(row)
            writer.flush()
    assert [row["ids"].tolist() for row in late] == [[1, 2], [3, 0]]
    with pytest.raises(snapshot.InvalidArgumentError, match="no column 'idz'"):
        list(wrong)


def test_a_state_knows_another_column_under_the_same_name(bad):
    loader = bad["ids"].pack(2).loader(1)
    next(iter(loader))
    with pytest.raises(snapshot.StateMismatchError):
        bad["short"].pack(2).loader(1).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"columns": "text"}, "'text' is string"),
        ({"columns": "nope"}, "no column 'nope'"),
        ({"columns": "grid"}, "'grid'"),
        ({"columns": None}, "Several columns"),
        ({"columns": ["ids", "short"]}, "In row 1, 'ids' has 2 values and 'short' has 1"),
        ({"columns": ["ids", "swapped"]}, "In row 0, 'ids' has 3 values and 'swapped' has 2"),
        ({"columns": "holes"}, "'holes' holds None"),
        ({"eos": 256}, "eos=256 .* uint8"),
        ({"columns": "floats", "eos": 10**400}, "float64"),
        ({"eos": 0.5}, "eos=0.5"),
        ({"eos": "</s>"}, "eos='</s>'"),
        ({"pad": -100}, "pad=-100 .* uint8"),
        ({"pad": {"labels": 0}}, "pad names 'labels'"),
        ({"columns": ["ids", "short"], "eos": {"ids": 1}}, "no value for 'short'"),
        ({"length": 0}, "length"),
        ({"length": 2**40}, "at most"),
        ({"mode": "best"}, "mode"),
        ({"overflow": "truncate"}, 'mode="whole"'),
        ({"length": 2, "mode": "whole", "overflow": "error"}, "Row 0 has 3 tokens"),
    ],
)
def test_bad_input_is_named(bad, arguments, named):
    with pytest.raises(snapshot.InvalidArgumentError, match=named):
        next(iter(bad.pack(**{"length": 4, "columns": "ids"} | arguments)))


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    path = tmp_path_factory.mktemp("bad") / "s"
    columns = {
        "ids": [np.ones(3, np.uint8), np.ones(2, np.uint8)],
        "short": [[1] * 3, [1]],
        "swapped": [[1] * 2, [1] * 3],
        "floats": [[0.5], []],
    }
    snapshot.save(columns | {"text": ["a", "b"], "holes": [[1, None], [2]], "grid": np.ones((2, 2, 2))}, path)
    return snapshot.load(path)
