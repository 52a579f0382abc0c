"""Rows that are added to a snapshot take the numbers that their classes have there."""

from typing import Any

from snapshot._format.classes import CLASSES, LABEL, Classes, classes_in, merged, with_classes
from snapshot._table.manifest import Manifest
from snapshot._write.sources.pipe import PipeSource
from snapshot._write.sources.renumbered import renumbered
from snapshot._write.sources.source import Source
from snapshot._write.workers.options import SaveOptions


def with_stored_classes(source: Source, found: Manifest | None, options: SaveOptions) -> tuple[Source, dict[str, Any]]:
    """The source to read, and the metadata of the save. Classes that the caller names are taken at their word."""
    metadata = source.metadata()
    own, stored = classes_in(metadata), _stored(found, options)
    if isinstance(source, PipeSource) and CLASSES not in options.metadata:
        source.stored_classes = stored
    if not own or not stored or CLASSES in options.metadata:
        return source, metadata | options.metadata
    # A map may rename the column, and earlier releases did not record it.
    is_renamed = len(own) == len(stored) == 1 and LABEL in own.keys() | stored.keys()
    columns = dict(zip(own, stored if is_renamed else own, strict=True))
    classes = merged([stored, {columns[column]: names for column, names in own.items()}])
    if options.mode == "resume" and not options.force and classes != stored:
        return source, metadata | options.metadata  # the caller gave them other names, or the input has changed
    target = {column: classes[columns[column]] for column in own}
    return renumbered(source, target), with_classes(metadata, classes) | options.metadata


def _stored(found: Manifest | None, options: SaveOptions) -> Classes:
    if found is None or options.mode not in ("append", "resume"):
        return {}
    head = found.head
    is_first_save = head.prior_rows is None and head.save.id == head.save.first_lineage
    is_unchanged = options.mode == "resume" and not options.force and is_first_save
    return {} if is_unchanged else classes_in(found.metadata(head))
