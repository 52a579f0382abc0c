"""Datasets of the `datasets` library as sources. Their images and sounds keep the bytes of their files."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.capture import is_instance
from snapshot._format.classes import as_metadata, hub_classes
from snapshot._format.foreign import Importer, hub_features
from snapshot._format.images import remember_file
from snapshot._format.kinds import FieldPath
from snapshot._format.nested import changed_batch, changed_row
from snapshot._write.sources.python import ColumnSource, SequenceSource, StreamSource
from snapshot._write.sources.source import Items, Piece, Source
from snapshot.errors import InputError

_ARROW_FEATURES = frozenset({"Value", "ClassLabel", "Json"})
_FILE_FEATURES = frozenset({"Image", "Audio", "Video", "Pdf", "Nifti"})


def huggingface_source(dataset: Any) -> Source:
    return HuggingFaceSource(dataset) if _is_plain_arrow(dataset) else HuggingFaceRows(dataset)


def _is_plain_arrow(dataset: Any) -> bool:
    from datasets.features.features import require_decoding

    every_column = dataset.format["columns"] in (None, dataset.column_names)
    features = dataset.features
    leaves = hub_features(features.arrow_schema)
    plain = {path[0] for path in leaves} - {path[0] for path in leaves if leaves[path]["_type"] not in _ARROW_FEATURES}
    decodes = any(
        require_decoding(feature) or "extension<" in str(features.arrow_schema.field(name).type)
        for name, feature in features.items()
        if name not in plain
    )
    return dataset.format["type"] is None and every_column and not decodes


class HuggingFaceSource(ColumnSource):
    """A dataset whose rows are its Arrow data, with nothing to decode or transform."""

    def __init__(self, data: Any) -> None:
        super().__init__(data.with_format("arrow"), len(data))
        self._stamp: str = data._fingerprint  # noqa: SLF001 (it has no public name)
        self._schema: pa.Schema = data.features.arrow_schema
        self._files = _file_fields(self._schema)
        self.runs_code = bool(self._files)  # it may open them

    def stamp(self) -> str:
        return self._stamp

    def held(self) -> None:
        return None

    def cut(self, start: int, stop: int) -> list[pa.RecordBatch]:
        batches = list(map(Importer(self._schema), self.data[start:stop].combine_chunks().to_batches()))
        for keys in self._files:
            batches = [changed_batch(batch, keys, _with_contents) for batch in batches]
        return batches

    def metadata(self) -> dict[str, Any]:
        return as_metadata(hub_classes(self._schema))

    def empty_schema(self) -> pa.Schema | None:
        return Importer(self._schema).schema

    def for_item_map(self) -> Source:
        return self


class HuggingFaceRows(SequenceSource):
    """One whose rows it has to decode, such as images, or to format."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        schema = data.features.arrow_schema
        self.lenient = any(feature["_type"] == "Json" for feature in hub_features(schema).values())
        self._columns = list(dict.fromkeys(keys[0] for keys in _file_fields(schema)))
        self._undecoded = data.with_format("arrow", columns=self._columns) if self._columns else None

    def item(self, index: int) -> Any:
        row = self.data[index]
        return row if self._undecoded is None else _with_files(row, self._undecoded[index].to_pylist()[0])

    def metadata(self) -> dict[str, Any]:
        return as_metadata(hub_classes(self.data.features.arrow_schema))


class HuggingFaceStream(StreamSource):
    """An `IterableDataset`. Its images are decoded here, so that their bytes are at hand."""

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        from datasets import Image

        data = self._data
        fields = _file_fields(data.features.arrow_schema) if data.features else {}
        is_formatted = getattr(getattr(data, "_formatting", None), "format_type", None)
        decoded = {keys: feature for keys, feature in fields.items() if feature.get("decode", True)}
        if is_formatted or not hasattr(data, "decode") or any(f["_type"] != "Image" for f in decoded.values()):
            decoded = {}
        rows = data.decode(False) if decoded else data
        for keys in fields:
            image = Image(mode=decoded[keys].get("mode")) if keys in decoded else None
            rows = map(functools.partial(changed_row, keys=keys, change=functools.partial(_opened, image)), rows)
        yield Items(rows)

    def metadata(self) -> dict[str, Any]:
        return as_metadata(hub_classes(self._data.features.arrow_schema)) if self._data.features else {}


def _file_fields(schema: pa.Schema) -> dict[FieldPath, Mapping[str, Any]]:
    return {keys: feature for keys, feature in hub_features(schema).items() if feature["_type"] in _FILE_FEATURES}


def _is_file(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"bytes", "path"}


def _content(file: Mapping[str, Any]) -> bytes | None:
    """A dataset that was made from files holds only their paths."""
    from datasets.utils.file_utils import xopen

    content: bytes | None = file["bytes"]
    if content is None and file["path"]:
        try:
            with xopen(file["path"], "rb") as opened:
                content = opened.read()
        except OSError as error:
            raise InputError(
                f"Cannot read {file['path']}, which the dataset names: {error.strerror or error}. Put the file there, "
                "or leave its row out."
            ) from None
    return content


def _with_contents(files: pa.Array, field: pa.Field) -> pa.Array:
    if not pa.types.is_struct(files.type) or not files.field("bytes").null_count:
        return files
    contents = pa.array([file and _content(file) for file in files.to_pylist()], files.type.field("bytes").type)
    children = [contents if f.name == "bytes" else child for f, child in zip(files.type, files.flatten(), strict=True)]
    return kinds.structs(children, list(files.type), len(files), kinds.null_mask(files))


def _opened(feature: Any, value: Any) -> Any:
    if not _is_file(value):
        return value
    return _with_files(feature.decode_example(value) if feature else value, value)


def _with_files(value: Any, stored: Any) -> Any:
    """`value` is what the dataset gives for `stored`. A transform may have made anything of it."""
    if _is_file(stored):
        if is_instance(value, "PIL.Image", "Image"):
            with contextlib.suppress(InputError):  # the library may have had a token for it; its pixels are stored
                remember_file(value, _content(stored))
        elif _is_file(value):
            return value | {"bytes": _content(value)}
    elif isinstance(value, dict) and isinstance(stored, dict):
        return value | {key: _with_files(value[key], inner) for key, inner in stored.items() if key in value}
    elif isinstance(value, list) and isinstance(stored, list) and len(value) == len(stored):
        return list(map(_with_files, value, stored))
    return value
