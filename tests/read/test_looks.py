"""A look at one batch, as in `next(iter(loader))`, costs no rows and repeats none."""

import functools
import itertools

import pytest
from tqdm import tqdm

import snapshot
from tests.support.loading import flat, ids


@pytest.fixture(params=["dataset", "mixture"])
def make(request, path):
    snapshot.save([{"id": number} for number in range(40)], path)
    ds = snapshot.load(path)
    source = ds if request.param == "dataset" else snapshot.mix({"a": ds}, stop=40)
    return lambda **options: source.loader(8, shuffle=True, **options)


def test_after_a_resume(make):
    loader, resumed = make(), make()
    ids(itertools.islice(loader, 2))
    resumed.load_state_dict(loader.state_dict())
    for _ in range(2):
        next(iter(resumed))
    resumed.set_epoch(0)
    assert ids(resumed) == ids(make())[2:]


def test_inside_a_loop(make, capsys):
    loader, calm = make(), make()
    for _ in range(2):
        for batch, expected in zip(loader, calm, strict=True):
            next(iter(loader))
            assert (ids([batch]), loader.state_dict()) == (ids([expected]), calm.state_dict())
    assert (loader.epoch, capsys.readouterr().err) == (2, "")


def test_an_old_iterator_does_not_take_the_loader_back(make):
    loader, calm = make(), make()
    kept = iter(loader)
    for _ in range(3):
        next(kept)
        assert ids(loader) == ids(calm)


def cycled(loader):
    while True:
        for batch in loader:  # noqa: UP028
            yield batch


@pytest.mark.parametrize("resumed_after", [0, 2])
@pytest.mark.parametrize("wrap", [iter, enumerate, functools.partial(tqdm, disable=True), cycled])
def test_a_whole_pass_inside_a_loop_leaves_that_alone(make, wrap, resumed_after):
    loader, calm = make(), make()
    for each in (loader, calm):
        each.seek(8 * resumed_after)
    for expected, batch in zip(calm, wrap(loader), strict=False):
        assert ids([batch[1] if wrap is enumerate else batch]) == ids([expected])
        assert sorted(flat(ids(loader))) == list(range(40))
        assert (loader.state_dict(), loader.position, loader.epoch) == (calm.state_dict(), calm.position, calm.epoch)
    assert ids(loader) == ids(calm)


@pytest.mark.parametrize("wrap", [iter, enumerate, functools.partial(tqdm, disable=True), cycled])
def test_an_iterator_that_is_kept_after_one_batch_holds_nothing(make, wrap):
    loader, calm = make(map=dict), make()
    kept = iter(wrap(loader))
    next(kept)
    for _ in range(2):
        assert (ids(loader), loader.state_dict(), loader.epoch) == (ids(calm), calm.state_dict(), calm.epoch)


def test_nor_does_one_that_a_generator_keeps(make):
    def batches(loader):
        next(kept := iter(loader))
        yield from loader
        del kept

    loader, calm = make(), make()
    for each in (loader, calm):
        each.seek(16)
    assert (ids(batches(loader)), loader.state_dict()) == (ids(calm), calm.state_dict())
