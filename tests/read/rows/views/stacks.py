"""Random stacks of views over random snapshots, each beside the plain list that it must equal."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

import snapshot
from snapshot._read.dataset import rows_of
from snapshot._read.rows.views.by_id import IdPart
from snapshot._read.rows.views.concat import Concat
from snapshot._read.rows.views.selected import Selected
from tests.support.loading import no_early_flush

MOST_ROWS = 90
SHARES = {"b": 0.6, "a": 0.3, "c": 0.1}


@dataclass
class Stack:
    text: str
    make: Callable  # from a dataset for each snapshot
    rows: list

    def then(self, text, view, rows):
        return Stack(f"{self.text}{text}", lambda sources: view(self.make(sources)), rows)

    @property
    def columns(self):
        """Those of which it has a value. None unless the rows are dicts."""
        dicts = [row for row in self.rows if row is not None]
        if not dicts or not all(isinstance(row, dict) for row in dicts):
            return None
        return sorted({name for row in dicts for name, value in row.items() if value is not None})


def plain(value):
    """Without what widening changes: the keys that are None, and whether a whole number is a float."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in sorted(value.items()) if item is not None}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    if isinstance(value, str) and len(value) > 100:
        return f"{len(value)} characters"
    return int(value) if isinstance(value, float) and value.is_integer() else value


def keys(rows):
    return [repr(plain(row)) for row in rows]


def save_sources(chance, folder):
    """Snapshots in a few chunks, with a column that comes late, one that widens, and in some, rows that are None."""
    lists, width = [], chance.choice([0, 0, 70_000])  # a few such rows fill a block
    for number in range(3):
        count = chance.choice([0, 1, 30, 45, 60]) if number else chance.randrange(20, 60)
        late, has_none = chance.randrange(count + 1), chance.random() < 0.2
        rows = []
        for i in range(count):
            row = {"id": 1000 * number + i, "group": f"g{chance.randrange(9)}", "x": [i] * (i % 3)}
            row |= {"text": "w" * (width + i)} if width else {}
            row["score"] = chance.randrange(8) / 4 if i >= late else chance.randrange(2)
            row |= {f"late{number % 2}": {"n": i}} if i >= late else {}
            rows.append(None if has_none and i % 11 == 10 else row)
        options = {"flush_interval": 600, "exact": chance.random() < 0.3}
        with no_early_flush(), snapshot.Writer(folder / str(number), **options) as writer:
            cuts = chance.sample(range(count), min(count, 4))
            for i, row in enumerate(rows):
                writer.write(row)
                if i in cuts:
                    writer.flush()
        lists.append(rows)
    return lists


class Builder:
    """`numbers` is a snapshot of `range`, whose parts say which ids a split keeps."""

    def __init__(self, chance, lists, sources, numbers):
        self.chance, self.lists, self.sources = chance, lists, sources
        self.parts = [{name: list(part) for name, part in numbers.split(SHARES, seed=n).items()} for n in range(3)]
        self.names = 0

    def stack(self, depth, dicts_only=False):
        number = self.chance.choice([0, 0, 1, 2])
        stack = Stack(f"s{number}", lambda sources: sources[number], self.lists[number])
        views = [self.slice, self.take, self.by_function, self.by_expression, self.split, self.split_by]
        views += [self.unique]
        views += [self.select, self.concat, self.concat, self.with_columns]
        views += [] if dicts_only else [self.rename, self.zip, self.values]
        for left in reversed(range(depth)):
            stack = self.chance.choice(views)(stack, left) or stack
        return stack

    def slice(self, stack, _):
        pick, count = self.chance.choice, len(stack.rows)
        key = slice(pick([None, 3, 10, -30]), pick([None, None, count - 2, 500, -1]), pick([None, None, 2, -1]))
        key = key if stack.rows[key] else slice(1, None)
        return stack.then(f"[{key}]", lambda ds: ds[key], stack.rows[key])

    def take(self, stack, _):
        count = len(stack.rows)
        if self.chance.random() < 0.3:
            mask = [self.chance.random() < 0.7 for _ in range(count)]
            kept = [row for row, keep in zip(stack.rows, mask, strict=True) if keep]
            return stack.then(".take(mask)", lambda ds: ds.take(mask), kept)
        picks = [self.chance.randrange(count) for _ in range(min(count, 40))]
        return stack.then(f".take({picks})", lambda ds: ds.take(picks), [stack.rows[i] for i in picks])

    def by_function(self, stack, _):
        divisor, columns = self.chance.choice([2, 3, 7]), stack.columns
        columns = [self.chance.choice(columns)] if columns and self.chance.random() < 0.5 else None

        def holds(row):
            return sum(repr(plain(row)).encode()) % divisor

        kept = [row for row in stack.rows if holds(_only(row, columns) if columns else row)]
        return stack.then(f".filter(%{divisor}, {columns})", lambda ds: ds.filter(holds, columns=columns), kept)

    def by_expression(self, stack, _):
        if "score" not in (stack.columns or ()):
            return None
        least = self.chance.choice([0.25, 0.5, 1])
        kept = [row for row in stack.rows if row and row.get("score") is not None and row["score"] >= least]
        return stack.then(f".filter(score >= {least})", lambda ds: ds.filter(pc.field("score") >= least), kept)

    def split(self, stack, _):
        name, seed = self.chance.choice("abb"), self.chance.randrange(3)
        rows = rows_of(stack.make(self.sources))
        if not (count := len(stack.rows)):
            return None
        numbers = [split_key(rows, row) for row in range(count)]
        dealt = {each: np.isin(numbers, part) for each, part in self.parts[seed].items()}
        if not all(map(any, dealt.values())):
            return None
        kept = list(itertools.compress(stack.rows, dealt[name]))
        return stack.then(f".split({seed})[{name}]", lambda ds: ds.split(SHARES, seed=seed)[name], kept)

    def split_by(self, stack, _):
        if not stack.columns:
            return None
        name, by = self.chance.choice("abb"), self.chance.choice(stack.columns)
        try:
            parts = stack.make(self.sources).split(SHARES, by=by)
            values = {each: set(keys(part[by])) for each, part in parts.items()}[name]
        except snapshot.InvalidArgumentError as error:
            assert "is empty" in str(error)
            return None
        kept = [row for row in stack.rows if repr(plain(row and row.get(by))) in values]
        return stack.then(f".split(by={by})[{name}]", lambda ds: ds.split(SHARES, by=by)[name], kept)

    def unique(self, stack, _):
        if not (usable := [name for name in stack.columns or () if name.startswith(("group", "x", "id", "late"))]):
            return None
        if None in stack.rows:
            return None
        names, firsts = self.chance.sample(usable, min(len(usable), self.chance.choice([1, 2]))), {}
        for row in stack.rows:
            firsts.setdefault(repr(plain(_only(row, names))), row)
        return stack.then(f".unique({names})", lambda ds: ds.unique(names), list(firsts.values()))

    def select(self, stack, _):
        if not stack.columns:
            return None
        names = self.chance.sample(stack.columns, min(len(stack.columns), 3))
        return stack.then(
            f".select({names})", lambda ds: ds.select_columns(names), [_only(r, names) for r in stack.rows]
        )

    def values(self, stack, _):
        if not stack.columns:
            return None
        name = self.chance.choice(stack.columns)
        return stack.then(f"[{name!r}]", lambda ds: ds[name], [row and row.get(name) for row in stack.rows])

    def rename(self, stack, _, names=None):
        if not stack.columns:
            return None
        self.names += 1
        new = {name: f"{name}_{self.names}" for name in names or self.chance.sample(stack.columns, 1)}
        rows = [row and {new.get(name, name): value for name, value in row.items()} for row in stack.rows]
        return stack.then(f".rename({new})", lambda ds: ds.rename_columns(new), rows)

    def concat(self, stack, depth):
        other = self.stack(min(depth + 1, 2), dicts_only=True) if stack.columns else stack
        a, b = (stack, other) if self.chance.random() < 0.5 else (other, stack)
        if len(a.rows) + len(b.rows) > MOST_ROWS:
            return None
        return _joined("concat", a, b, lambda *parts: snapshot.concat(parts), a.rows + b.rows)

    def zip(self, stack, depth):
        a, b = _of_one_length(stack, self.stack(depth))
        return _joined("zip", a, b, snapshot.Dataset.zip, list(zip(a.rows, b.rows, strict=True)))

    def with_columns(self, stack, depth):
        other = self.select(self.stack(depth, dicts_only=True), 0)
        if not stack.columns or not other or not other.columns:
            return None
        other = other.then("", lambda ds, names=other.columns: ds.select_columns(names), other.rows)
        a, b = _of_one_length(stack, self.rename(other, 0, other.columns))
        if any(side.make(self.sources).schema.names == ["value"] for side in (a, b)):  # a row may be None
            return None
        rows = [left | right for left, right in zip(a.rows, b.rows, strict=True)]
        return _joined("with_columns", a, b, snapshot.Dataset.with_columns, rows)


def split_key(rows, row):
    """Found for one row, by going down through the views."""
    if not rows.parents:
        return row
    if isinstance(rows, Concat):
        for part in rows.parents:
            if row < part.length():
                return split_key(part, row)
            row -= part.length()
    if not isinstance(rows, Selected):
        return split_key(rows.parents[0], row)
    key = split_key(rows.base, int(rows.selection()[0].pick(np.array([row]))[0]))
    return int(rows.rule.count_before(np.array([key]))[0]) if isinstance(rows, IdPart) else key


def _only(row, names):
    return row and {name: row.get(name) for name in names}


def _of_one_length(*stacks):
    count = min(len(stack.rows) for stack in stacks)
    return [s if len(s.rows) == count else s.then(f"[:{count}]", lambda ds: ds[:count], s.rows[:count]) for s in stacks]


def _joined(call, a, b, join, rows):
    return Stack(f"{call}({a.text}, {b.text})", lambda sources: join(a.make(sources), b.make(sources)), rows)
