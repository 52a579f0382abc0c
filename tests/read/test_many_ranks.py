"""`contiguous=True` and `shuffle_bytes="auto"`, and the advice that names them."""

import itertools

import numpy as np
import pytest

import snapshot
from snapshot._read.advice import advice_on
from snapshot._read.loadable import Loadable
from snapshot._read.plan.whole import WholeShuffle
from tests.support.layouts import BLOCK, even_layout
from tests.support.loading import count_reads, flat, global_steps, ids, numbered, version_of

pytestmark = pytest.mark.filterwarnings("ignore:With .* rows on")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("wide") / "s", 4096, width=4096, compression=None)


def contiguous(dataset, batch, rank, world, **options):
    return dataset.loader(batch, contiguous=True, rank=rank, world_size=world, **options)


@pytest.mark.parametrize(("rows", "world", "batch"), [(0, 2, 3), (2, 3, 2), (24, 4, 3), (25, 4, 3), (47, 5, 4)])
def test_each_rank_has_one_run_and_resumes_in_it(wide, rows, world, batch):
    for rank, run in enumerate(np.array_split(range(rows), world)):
        run, loader = run.tolist(), contiguous(wide[:rows], batch, rank, world)
        got = []
        for each in loader:
            got += each["id"].tolist()
            if len(got) + batch < len(run):
                resumed = contiguous(wide[:rows], batch + 1, rank, world)
                resumed.load_state_dict(loader.state_dict())
                assert got + flat(ids(resumed)) == run
        assert got == run
        dropped, padded = (ids(contiguous(wide[:rows], batch, rank, world, remainder=r)) for r in ("drop", "pad"))
        assert flat(dropped) == run[: rows // (batch * world) * batch]
        assert flat(padded)[: len(run)] == run and len(flat(padded)) == -(-rows // world)


def test_a_contiguous_state_holds_only_on_the_same_ranks(wide):
    loader = contiguous(wide[:50], 4, 0, 2)
    at_the_start = loader.state_dict()
    next(iter(loader))
    contiguous(wide[:50], 4, 0, 3).load_state_dict(at_the_start)
    with pytest.raises(snapshot.StateMismatchError, match="Resume on 2 ranks"):
        contiguous(wide[:50], 4, 0, 3).load_state_dict(loader.state_dict())
    with pytest.raises(snapshot.StateMismatchError, match="contiguous=True"):
        wide[:50].loader(4, rank=0, world_size=2).load_state_dict(loader.state_dict())
    with pytest.raises(snapshot.InvalidArgumentError, match="stored order"):
        wide.loader(contiguous=True, shuffle=True)


def test_a_contiguous_loader_says_that_it_waits_for_the_save(path, capsys, steady_clock):
    with snapshot.Writer(path), pytest.raises(snapshot.WaitTimeoutError):
        next(iter(contiguous(snapshot.load(path, wait=True, timeout=1), 4, 0, 2)))
    assert "contiguous=True on" in capsys.readouterr().err


def test_a_contiguous_rank_fetches_only_its_share(wide):
    share = version_of(wide).head.size / 8
    for rank in (0, 3, 7):
        reads = count_reads(dataset := snapshot.load(version_of(wide).store.url))
        assert len(flat(ids(contiguous(dataset, 8, rank, 8)))) == 512
        assert 0.99 * share < reads["bytes"] < 1.15 * share + BLOCK


def test_an_automatic_buffer_is_kept_in_the_state(wide, monkeypatch):
    for name in ("_LEAST_AUTO_BYTES", "_MOST_AUTO_BYTES"):
        monkeypatch.setattr(f"snapshot._read.options.{name}", 100_000)

    def loaders(world, size="auto"):
        options = {"shuffle": True, "shuffle_bytes": size, "world_size": world}
        return [wide[:256].loader(32 // world, rank=rank, **options) for rank in range(world)]

    steps, loader = global_steps(list(map(ids, loaders(4)))), loaders(4)[0]
    assert steps != ids(loaders(1)[0])
    list(itertools.islice(loader, 3))
    for resumed in (loaders(1)[0], loaders(1, 400_000)[0]):
        resumed.load_state_dict(loader.state_dict())
        assert ids(resumed) == steps[3:]
        assert resumed.state_dict()["shuffle_bytes"] == 400_000


class OptionsAlone(Loadable):
    def _loader_with(self, options):
        return options


def first_window(world, batch, size):
    """Of 256 GiB, sorted into 1,024 labels."""
    layout = even_layout(1 << 20, 64)
    options = OptionsAlone().loader(batch, shuffle=True, shuffle_bytes=size, rank=0, world_size=world)
    return options, layout, WholeShuffle(layout, 1, options.shuffle_bytes, batch * world).window_at(0, layout)


def test_poor_mixing_is_pointed_out_and_an_automatic_buffer_cures_it():
    for size, is_poor in {"256MiB": True, "auto": False}.items():
        options, layout, window = first_window(1024, 32, size)
        labels = len(set(window.rows_at(np.arange(32)) // 65_536))
        assert labels < 4 if is_poor else labels > 0.8 * 31.5
        assert ('shuffle_bytes="auto"' in (advice_on(options, layout, window, False) or "")) == is_poor
    assert advice_on(*first_window(1024, 32, "auto"), True) is None
    assert advice_on(*first_window(8, 32, "256MiB"), True) is None
    assert 'times its share of the bytes from the store; shuffle_bytes="auto"' in advice_on(
        *first_window(2048, 1, "256MiB"), True
    )


def test_waste_on_a_remote_store_is_pointed_out_once(s3, wide, capsys):
    remote = numbered(s3.url, 1024, width=4096, storage_options=s3.options)

    def said(dataset, rank=0, **options):
        capsys.readouterr()
        loader = dataset.loader(4, rank=rank, world_size=8, **options)
        for _ in range(2):
            next(iter(loader))
        return capsys.readouterr().err

    assert said(remote).count("about 8 times its share of the bytes from the store; contiguous=True") == 1
    assert "shuffle=True fetches each block once" in said(remote, shuffle="exact")
    assert said(remote, contiguous=True) == said(remote, rank=1) == said(wide) == said(remote[:100]) == ""
