"""The second release's rewrites recorded no ids. There, each delete numbered the rows anew."""

from collections.abc import Callable, Iterable

from snapshot._table.records import Entry, Head


def numbering_start(head: Head, finished: Iterable[Head], record: Callable[[int], Entry]) -> int:
    """The `first_chunk` of the last delete up to `head`, or else of its overwrite."""
    rewrites = [each for each in finished if each.is_rewrite and each.family == head.family]
    for each in sorted(rewrites, key=lambda each: -each.began_at):
        if each.began_at <= head.rewritten_at and (origin := record(each.began_at).origin) and origin.deleted:
            return each.first_chunk
    return head.family
