"""The names of labels, as a snapshot's metadata has them, and labels given other numbers by those names."""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.conform import with_nulls
from snapshot._format.foreign import hub_features
from snapshot._format.kinds import FieldPath
from snapshot._format.nested import changed_batch, changed_row
from snapshot.errors import SchemaError

CLASSES, CLASS_COLUMN = "classes", "class_column"  # in the metadata
LABEL = "label"
Classes = dict[str, list[Any]]  # names by column; a field within a column is written with dots


def classes_in(metadata: Mapping[str, Any]) -> Classes:
    """Users may keep anything under these keys. Only lists of names are classes."""
    found = metadata.get(CLASSES)
    by_column = found if isinstance(found, dict) else {str(metadata.get(CLASS_COLUMN, LABEL)): found}
    return {
        column: names
        for column, names in by_column.items()
        if names and isinstance(names, list) and all(isinstance(name, str | int) for name in names)
    }


def as_metadata(classes: Classes) -> dict[str, Any]:
    if len(classes) != 1:
        return {CLASSES: classes} if classes else {}
    ((column, names),) = classes.items()
    return {CLASSES: names} | ({} if column == LABEL else {CLASS_COLUMN: column})


def with_classes(metadata: Mapping[str, Any], classes: Classes) -> dict[str, Any]:
    others = {key: value for key, value in metadata.items() if not classes or key not in (CLASSES, CLASS_COLUMN)}
    return others | as_metadata(classes)


def hub_classes(schema: pa.Schema) -> Classes:
    """Those of each `ClassLabel` that Hugging Face describes in a schema."""
    return {
        ".".join(path): feature["names"]
        for path, feature in hub_features(schema).items()
        if feature["_type"] == "ClassLabel" and feature.get("names") and path[0] in schema.names
    }


def merged(each: Iterable[Classes]) -> Classes:
    """The first one's classes keep their numbers, and each later one's new classes follow."""
    found: Classes = {}
    for classes in each:
        for column, names in classes.items():
            if (known := found.get(column, [])) != names:
                found[column] = [name for name, _ in dict.fromkeys(_counted(known) + _counted(names))]
    return found


def inherited(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any] | None:
    """The metadata of a version that adds rows. None if the stored labels would get other names."""
    old, new = classes_in(stored), classes_in(given)
    if not old or not new:
        return {**stored, **given}
    if len(old) == len(new) == 1 and CLASS_COLUMN not in given:
        new = dict(zip(old, new.values(), strict=True))
    classes = merged([old, new])
    return None if Renumbering(new, classes) else with_classes({**stored, **given}, classes)


def _counted(names: Sequence[Any]) -> list[tuple[Any, int]]:
    """Two classes may share a name, as ImageNet's bird and machine share "crane"."""
    seen = collections.Counter[Any]()
    counted = []
    for name in names:
        counted.append((name, seen[name]))
        seen[name] += 1
    return counted


def keys_of(column: str, columns: Iterable[str]) -> FieldPath:
    """A column's own name may have dots too."""
    own = max((name for name in columns if f"{column}.".startswith(f"{name}.")), key=len, default=column)
    return own, *column[len(own) :].split(".")[1:]


class Renumbering:
    """From the labels of `own` classes to those of `target`, which has them all. False if no label changes.

    A number that is no class, such as the -1 of a row without a label, stays.
    """

    def __init__(self, own: Classes, target: Classes) -> None:
        self.numbers: dict[str, np.ndarray[Any, Any]] = {}
        for column, names in own.items():
            if names != target[column][: len(names)]:
                places = {name: place for place, name in enumerate(_counted(target[column]))}
                self.numbers[column] = np.array([places[name] for name in _counted(names)], np.int64)

    def __bool__(self) -> bool:
        return bool(self.numbers)

    def batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        root = kinds.root_field(batch.schema)
        for column in self.numbers:
            keys = keys_of(column, (field.name for field in root.type)) if kinds.is_record(root) else ()
            batch = changed_batch(batch, keys, functools.partial(self._array, column))
        return batch

    def row(self, row: Any) -> Any:
        for column in self.numbers:
            keys = keys_of(column, map(str, row)) if isinstance(row, Mapping) else (column,)
            row = changed_row(row, keys, functools.partial(self._value, column))
        return row

    def _array(self, column: str, labels: pa.Array, field: pa.Field) -> pa.Array:
        if kinds.is_text(labels.type) and kinds.kind_of(field) is None:  # they are names already
            return labels
        is_integer = pa.types.is_integer(labels.type)
        if not is_integer or self.numbers[column].max() > np.iinfo(kinds.dtype_of(labels.type)).max:
            raise SchemaError(
                f"The labels in {column!r} need other numbers, to match classes by name, but their type "
                f"({labels.type}) cannot take those. Save them as int64, or save every part with the same classes."
            )
        values = self._numbers(column, kinds.as_numpy(labels.drop_null()))
        return with_nulls(kinds.numbers(values), kinds.as_numpy(labels.is_valid()))

    def _numbers(self, column: str, labels: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        numbers, found = self.numbers[column], labels.copy()
        is_class = (labels >= 0) & (labels < len(numbers))
        found[is_class] = numbers[labels[is_class]]
        return found

    def _value(self, column: str, label: Any) -> Any:
        """It may be an array or a tensor, from a Hugging Face dataset with a format."""
        numbers = self._numbers(column, np.atleast_1d(np.asarray(label))).reshape(np.shape(label))
        if isinstance(label, int):
            return int(numbers)
        return label.new_tensor(numbers) if hasattr(label, "new_tensor") else numbers[()]
