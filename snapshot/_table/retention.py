"""Which versions are tagged, and which are pruned. One log decides both, so no version is ever both."""

import contextlib
import errno
import re
from collections.abc import Callable, Collection, Iterator

from msgspec import field
from msgspec.structs import replace

from snapshot._table.log import Log
from snapshot._table.manifest import Manifest
from snapshot._table.records import Count, Head, Record
from snapshot.errors import AlreadyExistsError, NotFoundError, StorageError

_TAGS_NAMED = 20
_MARK = re.compile(r"pruned-(\d{1,18})-[0-9a-f]+\Z")


class Retention(Record, frozen=True):
    """A record of that log. Each has the whole state."""

    tags: dict[str, Count] = field(default_factory=dict)  # name -> version
    horizon: Count = 0  # a finished version; all that came before it is pruned, but for `spared`
    spared: list[Count] = field(default_factory=list)
    erased: Count = 0  # so many of the manifest's first records are known to hold no error's text
    repeats: bool = False  # the record before it. Nothing shows that a log's newest record is lost, so it is a spare.

    def is_pruned(self, head: Head) -> bool:
        if head.state != "finished":  # another save took its number
            return head.version <= self.horizon
        return self.has_pruned(head.version)

    def has_pruned(self, version: int) -> bool:
        return version < self.horizon and version not in self.spared

    def tags_of(self, version: int) -> list[str]:
        return sorted(name for name, tagged in self.tags.items() if tagged == version)

    def pruned_up_to(self, horizon: int, in_use: Collection[int] = ()) -> "Retention":
        return self.joined(
            Retention(horizon=horizon, spared=[v for v in {*self.tags.values(), *in_use} if v < horizon])
        )

    def joined(self, other: "Retention") -> "Retention":
        """Also without the versions that the other has pruned."""
        spared = [v for v in {*self.spared, *other.spared} if not self.has_pruned(v) and not other.has_pruned(v)]
        return replace(self, horizon=max(self.horizon, other.horizon), spared=sorted(spared))

    def tags_in_words(self) -> str:
        newest = sorted(self.tags.items(), key=lambda tag: (-tag[1], tag[0]))
        named = ", ".join(f"{name!r} (version {version})" for name, version in newest[:_TAGS_NAMED])
        return f"Its tags are {named}{', and more' * (len(newest) > _TAGS_NAMED)}." if named else "It has no tags."


def log_of(manifest: Manifest) -> Log[Retention]:
    log = Log(manifest.store, f"{manifest.log.folder}/retention", Retention)
    log.refresh()
    return log


def read(manifest: Manifest) -> Retention:
    marked = _marked_horizon(manifest)  # first, as a mark goes only once the log has its news
    return read_log(manifest).pruned_up_to(marked)


def read_log(manifest: Manifest) -> Retention:
    """Without what only a mark says."""
    return _newest(log_of(manifest))


def _newest(log: Log[Retention]) -> Retention:
    return replace(log.last, repeats=False) if log.last else Retention()


def mark(manifest: Manifest, horizon: int) -> str:
    """Prune on a disk that has no room for a record: an empty file says so until there is. Returns its name."""
    name = f"{manifest.log.folder}/pruned-{horizon}-{manifest.store.clock.token()}"
    manifest.store.put(name, [])
    return name


def _marked_horizon(manifest: Manifest) -> int:
    names = [] if manifest.store.remote else manifest.store.children(manifest.log.folder)
    return max((int(found[1]) for found in map(_MARK.match, names) if found), default=0)


@contextlib.contextmanager
def unless_full() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise


def check_all(manifest: Manifest) -> None:
    log = log_of(manifest)
    manifest.store.each(log.require, range(log.length))


def change(manifest: Manifest, decide: Callable[[Retention], Retention]) -> tuple[Retention, Retention]:
    """Record what `decide` makes of the newest state, and return the state before and after."""
    log, losses = log_of(manifest), 0
    while True:
        before = _newest(log)
        after = decide(before)
        if after != before:
            manifest.upgrade()
        if after == before or log.append(after):
            if log.last and not log.last.repeats:
                log.append(replace(after, repeats=True))  # if this loses, the winner's record has our change
            return before, after
        losses += 1
        manifest.store.back_off(losses)


def add_tag(manifest: Manifest, name: str, head: Head) -> None:
    def decide(state: Retention) -> Retention:
        if state.tags.get(name, head.version) != head.version:
            raise AlreadyExistsError(
                f"The tag {name!r} of {manifest.store.url} names version {state.tags[name]}. To move it, untag it "
                "first (snapshot untag)."
            )
        check_not_pruned(manifest, head, state.pruned_up_to(_marked_horizon(manifest)))
        return replace(state, tags=state.tags | {name: head.version})

    before, _ = change(manifest, decide)
    # A prune that made a mark meanwhile took no slot of the log, and may have looked at it too early to see the tag.
    now = before.pruned_up_to(_marked_horizon(manifest)).joined(read(manifest))
    if name not in before.tags and now.is_pruned(head):
        change(manifest, lambda state: replace(state, tags={n: v for n, v in state.tags.items() if n != name}))
        check_not_pruned(manifest, head, now)


def remove_tag(manifest: Manifest, name: str) -> None:
    def decide(state: Retention) -> Retention:
        version_tagged(manifest, name, state)
        return replace(state, tags={other: version for other, version in state.tags.items() if other != name})

    change(manifest, decide)


def version_tagged(manifest: Manifest, name: str, state: Retention) -> int:
    if name not in state.tags:
        raise NotFoundError(f"{manifest.store.url} has no tag {name!r}. {state.tags_in_words()}")
    return state.tags[name]


def check_not_pruned(manifest: Manifest, head: Head, state: Retention | None = None) -> None:
    state = state or read(manifest)
    if state.is_pruned(head):
        what = "Version" if head.state == "finished" else "An unfinished save of version"
        raise NotFoundError(
            f"{what} {head.version} of {manifest.store.url} was pruned, so its rows are gone. {state.tags_in_words()} "
            "Load a version that `snapshot log` shows as kept, and tag those that jobs must come back to."
        )
