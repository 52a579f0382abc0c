import threading

import pytest

import snapshot
from tests.support.loading import flat, global_steps, ids, our_threads


def publish(writer, start, stop):
    writer.write_batch({"id": list(range(start, stop))})
    writer.flush()


def following(path, timeout=20):
    return snapshot.load(path, wait=True, timeout=timeout)


@pytest.mark.parametrize("options", [{}, {"map": dict, "threads": 2}])
def test_each_row_comes_as_soon_as_it_is_published(path, options):
    with snapshot.Writer(path) as writer:
        loader = following(path).loader(**options)
        rows = iter(loader)
        for i in range(5):
            publish(writer, i, i + 1)
            assert next(rows) == {"id": i}
        with pytest.raises(TypeError, match="no length yet"):
            len(loader)
    assert list(rows) == []
    assert (loader.epoch, len(loader)) == (1, 5)


@pytest.mark.parametrize("shuffle", [False, "live"])
@pytest.mark.parametrize("rows", [300, 301, 311])
def test_ranks_that_tail_get_what_later_readers_get(path, shuffle, rows):
    def loaders(dataset):
        return [dataset.loader(4, shuffle=shuffle, rank=rank, world_size=3, remainder="pad") for rank in range(3)]

    with snapshot.Writer(path) as writer:
        loops = [iter(loader) for loader in loaders(following(path))]
        got = [[], [], []]
        for start in range(0, rows, 50):
            publish(writer, start, min(start + 50, rows))
            for rank, loop in enumerate(loops):
                got[rank] += ids(next(loop) for _ in range(rank + 1) if start or not rank)
    got = [early + ids(loop) for early, loop in zip(got, loops, strict=True)]
    assert got == list(map(ids, loaders(snapshot.load(path))))
    assert set(flat(global_steps(got))) == set(range(rows))


@pytest.mark.parametrize("shuffle", [False, "live"])
def test_a_live_resume_with_another_global_batch(path, shuffle):
    with snapshot.Writer(path) as writer:
        publish(writer, 0, 100)
        loader = following(path).loader(8, shuffle=shuffle)
        seen = ids([next(iter(loader))])
        resumed = [following(path).loader(5, shuffle=shuffle, rank=r, world_size=2, remainder="keep") for r in (0, 1)]
        for each in resumed:
            each.load_state_dict(loader.state_dict())
        loops = list(map(iter, resumed))
        seen += ids(next(loop) for loop in loops for _ in range(5))
        publish(writer, 100, 205)
    assert sorted(flat(seen + flat(map(ids, loops)))) == list(range(205))


def test_a_whole_shuffle_says_that_it_waits(path, capsys):
    writer = snapshot.Writer(path)
    publish(writer, 0, 30)
    with pytest.raises(snapshot.WaitTimeoutError):
        next(iter(following(path, timeout=0.05).loader(4, shuffle=True)))
    assert 'shuffle="live"' in capsys.readouterr().err
    loader = following(path).loader(4, shuffle=True)
    closer = threading.Timer(0.1, writer.close)
    closer.start()
    assert ids(loader) == ids(snapshot.load(path).loader(4, shuffle=True))
    closer.join()
    assert not our_threads()


def test_published_rows_come_before_the_failure(path):
    with pytest.raises(ZeroDivisionError), snapshot.Writer(path) as writer:
        publish(writer, 0, 10)
        loader = following(path).loader(4)
        raise ZeroDivisionError
    got = []
    with pytest.raises(snapshot.SaveFailedError):
        for batch in loader:
            got += batch["id"].tolist()
    assert (got, loader.epoch, loader.state_dict()["position"]) == (list(range(10)), 0, 10)


def test_the_schema_may_widen_inside_a_batch(path):
    with snapshot.Writer(path) as writer:
        publish(writer, 0, 3)
        batches = iter(following(path).loader(2))
        assert list(next(batches)) == ["id"]
        writer.write({"id": 3.5, "late": "x"})
    batch = next(batches)
    assert (batch["id"].tolist(), batch["late"]) == ([2, 3.5], [None, "x"])


def test_a_state_from_a_save_that_was_overwritten(path):
    writer = snapshot.Writer(path, finish=False)
    publish(writer, 0, 10)
    loader = following(path).loader(2)
    next(iter(loader))
    writer.close()
    snapshot.save([{"id": -i} for i in range(10)], path, mode="overwrite")
    with pytest.raises(snapshot.StateMismatchError):
        snapshot.load(path).loader(2).load_state_dict(loader.state_dict())
