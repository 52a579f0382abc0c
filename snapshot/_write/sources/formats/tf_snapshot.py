"""The folders that TensorFlow's `distributed_save` and `Dataset.save` write."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from snapshot._write.sources.formats import tf_protos, tf_tensors
from snapshot._write.sources.formats.tf_records import RecordReader, count_records
from snapshot._write.sources.input_options import InputOptions
from snapshot._write.sources.listing import ListedFile, SnapshotFolder
from snapshot.errors import InputError

_CHUNK = re.compile(r"chunks/chunk_(\d+)_(\d+)_-?\d+")
_SHARD_FILE = re.compile(r"([^/]+)/(\d+\.shard)/(\d+)\.snapshot")
_SPARSE, _RAGGED = 1, 3


@dataclass(frozen=True)
class _Nest:
    """A tuple of specs, or a dict if it has `keys`. Any other spec is None, or a function that decodes a record."""

    children: list["_Spec"]
    keys: list[str] | None = None


_Spec = _Nest | Callable[[bytes], Any] | None


class SnapshotReader(RecordReader):
    """Each record is one tensor of a row, in the order of a depth-first walk of the spec."""

    def __init__(self, spec: _Spec) -> None:
        super().__init__(InputOptions())
        self._spec = spec
        self.records_per_row = _record_count(spec)

    def row(self, records: list[bytes]) -> Any:
        return _build(self._spec, iter(records))


def plan_snapshot(folder: SnapshotFolder) -> tuple[list[ListedFile], SnapshotReader]:
    """The data files in TensorFlow's own order, and their reader."""
    found = folder.lister.walk(folder.root, folder.name)
    files = {entry.name.removeprefix(folder.name): entry for entry in found if isinstance(entry, ListedFile)}
    unreadable = (tf_protos.protobuf("message").DecodeError, tf_protos.protobuf("text_format").ParseError, UnicodeError)
    try:
        metadata = _content(files, folder.marker)
        stored_spec, entries, rows = (_distributed if metadata.startswith(b"element_spec") else _saved)(metadata, files)
        reader = SnapshotReader(_spec_of(tf_protos.message("Structure").FromString(stored_spec)))
        if not reader.records_per_row:
            raise _Refused("has rows without any tensor, so they cannot be counted")
        if rows > 0:
            _check_count(entries, rows, reader.records_per_row)
    except (_Refused, *unreadable) as error:
        reason = error if isinstance(error, _Refused) else f"has damaged metadata ({error}). Copy it again"
        raise InputError(f"The TensorFlow snapshot {(folder.root.shown + folder.name).rstrip('/')} {reason}.") from None
    return entries, reader


class _Refused(Exception):
    pass


def _check_count(entries: list[ListedFile], rows: int, records_per_row: int) -> None:
    """Shard numbers may have gaps, so only a count shows that a shard is missing."""
    try:
        found = sum(count_records(entry.file()) for entry in entries) // records_per_row
    except InputError:
        return  # whoever reads that far reports the damage, and where it is
    if found < rows:
        raise _Refused(f"lacks files: it has {found:,} of its {rows:,} rows. Copy the whole folder")


def _content(files: dict[str, ListedFile], name: str) -> bytes:
    if name not in files:
        raise _Refused(f"lacks its file {name}. Copy the whole folder")
    with files[name].file().open_stored() as stored:
        return stored.read()


def _distributed(metadata: bytes, files: dict[str, ListedFile]) -> tuple[bytes, list[ListedFile], int]:
    if "ERROR" in files:
        error = " ".join(_content(files, "ERROR").decode(errors="replace").split())
        raise _Refused(f"failed, so it lacks rows. Write it again. TensorFlow recorded: {error}")
    if "DONE" not in files:
        raise _Refused("is not finished: it has no DONE file. Wait for TensorFlow to finish it")
    parsed = tf_protos.message("DistributedMetadata")()
    tf_protos.protobuf("text_format").Parse(metadata.decode(), parsed, allow_unknown_field=True)
    chunks = sorted((int(match[2]), int(match[1]), name) for name in files if (match := _CHUNK.fullmatch(name)))
    present = {(index, stream) for index, stream, _ in chunks}
    for index, stream, name in chunks:
        if index and (index - 1, stream) not in present:  # a stream numbers its chunks without gaps
            raise _Refused(f"lacks the file chunks/chunk_{stream}_{index - 1}_*. Copy the whole folder")
        if not files[name].size and int(name.rpartition("_")[2]) > 0:
            raise _Refused(f"is cut off: its file {name} is empty. Copy the folder again")
    return parsed.element_spec, [files[name] for _, _, name in chunks], -1


def _saved(metadata: bytes, files: dict[str, ListedFile]) -> tuple[bytes, list[ListedFile], int]:
    """The spec, the data files, and the number of rows, which is negative if TensorFlow did not record it."""
    parsed = tf_protos.message("SavedMetadata").FromString(metadata)
    if not parsed.finalized:
        raise _Refused("is not finished. Wait for TensorFlow to finish it, or write it again")
    if parsed.version != 2:
        raise _Refused(f"is in format version {parsed.version}, and only 2 can be read. Save it with Dataset.save")
    matches = filter(None, map(_SHARD_FILE.fullmatch, files))
    shards = sorted((match[2], int(match[3]), match[0]) for match in matches if match[1] == parsed.run_id)
    present = {(shard, number) for shard, number, _ in shards}
    if any(n and (shard, n - 1) not in present for shard, n in present):
        raise _Refused(f"lacks files of its run {parsed.run_id}. Copy the whole folder")
    return _content(files, "dataset_spec.pb"), [files[name] for _, _, name in shards], parsed.num_elements


def _spec_of(structure: Any) -> _Spec:
    has = structure.HasField
    if has("dense") or has("bounded"):
        return tf_tensors.dense
    if has("list") or has("tuple"):
        values = (structure.list if has("list") else structure.tuple).values
        # A list of unlike tensors fits no one type, and tf.data itself treats lists as tuples.
        return _Nest(list(map(_spec_of, values)))
    if has("dict") or has("named_tuple"):
        pairs = (structure.dict if has("dict") else structure.named_tuple).pairs
        if not all(isinstance(pair.key, str) for pair in pairs):  # protobuf gives bytes instead of raising
            raise UnicodeError("a key is not UTF-8")
        if has("dict"):
            pairs = sorted(pairs, key=lambda pair: pair.key)
        return _Nest([_spec_of(pair.value) for pair in pairs], [pair.key for pair in pairs])
    if has("none") or structure.other.name == "tf.NoneTensorSpec":
        return None
    if structure.other.kind in (_SPARSE, _RAGGED):
        return tf_tensors.sparse if structure.other.kind == _SPARSE else tf_tensors.ragged
    what = structure.other.name or "a kind of value"
    raise _Refused(f"holds {what} that cannot be read. Only dense, ragged and sparse tensors can")


def _record_count(spec: _Spec) -> int:
    return sum(map(_record_count, spec.children)) if isinstance(spec, _Nest) else int(spec is not None)


def _build(spec: _Spec, records: Iterator[bytes]) -> Any:
    if not isinstance(spec, _Nest):
        return spec and spec(next(records))
    values = [_build(child, records) for child in spec.children]
    return tuple(values) if spec.keys is None else dict(zip(spec.keys, values, strict=True))
