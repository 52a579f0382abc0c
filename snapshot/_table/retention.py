"""Which versions are tagged, and which are pruned. One log decides both, so no version is ever both."""

from collections.abc import Callable

from msgspec import field
from msgspec.structs import replace

from snapshot._table.log import Log
from snapshot._table.manifest import Manifest
from snapshot._table.records import Count, Head, Record
from snapshot.errors import AlreadyExistsError, NotFoundError

_TAGS_NAMED = 20


class Retention(Record, frozen=True):
    """A record of that log. Each has the whole state."""

    tags: dict[str, Count] = field(default_factory=dict)  # name -> version
    horizon: Count = 0  # a finished version; all that came before it is pruned, but for `spared`
    spared: list[Count] = field(default_factory=list)
    erased: Count = 0  # so many of the manifest's first records are known to hold no error's text

    def is_pruned(self, head: Head) -> bool:
        if head.state != "finished":  # another save took its number
            return head.version <= self.horizon
        return head.version < self.horizon and head.version not in self.spared

    def tags_of(self, version: int) -> list[str]:
        return sorted(name for name, tagged in self.tags.items() if tagged == version)

    def pruned_up_to(self, horizon: int) -> "Retention":
        furthest = max(horizon, self.horizon)
        spared = {*self.tags.values(), *(version for version in self.spared if version >= horizon)}
        return replace(self, horizon=furthest, spared=sorted(version for version in spared if version < furthest))

    def tags_in_words(self) -> str:
        newest = sorted(self.tags.items(), key=lambda tag: (-tag[1], tag[0]))
        named = ", ".join(f"{name!r} (version {version})" for name, version in newest[:_TAGS_NAMED])
        return f"Its tags are {named}{', and more' * (len(newest) > _TAGS_NAMED)}." if named else "It has no tags."


def _log_of(manifest: Manifest) -> Log[Retention]:
    log = Log(manifest.store, f"{manifest.log.folder}/retention", Retention)
    if manifest.head.format > 1:
        log.refresh()
    return log


def read(manifest: Manifest) -> Retention:
    return _log_of(manifest).last or Retention()


def check_all(manifest: Manifest) -> None:
    log = _log_of(manifest)
    manifest.store.each(log.require, range(log.length))


def change(manifest: Manifest, decide: Callable[[Retention], Retention]) -> tuple[Retention, Retention]:
    """Record what `decide` makes of the newest state, and return the state before and after."""
    log, losses = _log_of(manifest), 0
    while True:
        before = log.last or Retention()
        after = decide(before)
        if after == before or log.append(after):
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
        check_not_pruned(manifest, head, state)
        return replace(state, tags=state.tags | {name: head.version})

    change(manifest, decide)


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
