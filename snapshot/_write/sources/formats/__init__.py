"""The file formats, and how to tell them apart. A format's module is imported when a file needs it."""

import importlib
import re

from snapshot._write.sources import decompression
from snapshot._write.sources.formats.reader import Reader
from snapshot._write.sources.formats.signatures import format_by_content, why_not_read
from snapshot._write.sources.input_options import OPTIONS_OF_FORMAT, spelled
from snapshot._write.sources.listing import ListedFile
from snapshot.errors import InputError

_READERS = {
    "jsonl": "jsonl.JsonLinesReader",
    "json": "json_document.JsonReader",
    "csv": "csv_table.CsvReader",
    "tsv": "csv_table.TsvReader",
    "text": "text.TextReader",
    "parquet": "parquet.ParquetReader",
    "arrow": "arrow.ArrowReader",
    "npy": "npy.NpyReader",
    "webdataset": "webdataset.WebDatasetReader",
    "tfrecord": "tf_example.ExampleReader",
    "mds": "mds.MdsReader",
    "megatron": "megatron.MegatronReader",
    "bytes": "whole_files.WholeFileReader",
}
_FORMAT_OF_READER = {reader.partition(".")[2]: format for format, reader in _READERS.items()}
_IMAGES = "jpg jpeg jpe jfif png gif bmp webp tif tiff avif heic heif jp2 jxl ppm pgm pbm pnm"
_MEDIA = {
    "image": _IMAGES,
    "audio": "wav flac mp3 ogg oga opus m4a aac aif aiff au wma sph",
    "video": "mp4 mov mkv webm avi",
}
_MEDIUM_OF_SUFFIX = {suffix: medium for medium, suffixes in _MEDIA.items() for suffix in suffixes.split()}
_SUFFIXES = {
    "jsonl": "jsonl ndjson jsonlines ldjson",
    "json": "json",
    "csv": "csv",
    "tsv": "tsv tab",
    "text": "txt text log",
    "parquet": "parquet parq pq",
    "arrow": "arrow arrows feather ipc",
    "npy": "npy",
    "webdataset": "tar tgz tbz2 txz",
    "tfrecord": "tfrecord tfrecords tfrec",
    "mds": "mds",
    "bytes": " ".join(_MEDIUM_OF_SUFFIX),
}
_FORMAT_OF_SUFFIX = {suffix: format for format, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+$")


def reader_class(format: str) -> type[Reader]:
    module, name = _READERS[format].split(".")
    reader: type[Reader] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return reader


def format_of_reader(reader: Reader) -> str | None:
    return _FORMAT_OF_READER.get(type(reader).__name__)


def medium_of(name: str) -> str | None:
    stem, _, suffix = name.lower().rpartition(".")
    return _MEDIUM_OF_SUFFIX.get(suffix) if stem else None


def format_by_name(name: str) -> str | None:
    stem, _, suffix = name.lower().rpartition(".")
    if suffix in decompression.SUFFIXES or suffix == "zlib" or (suffix in ("br", "snappy") and stem.endswith(".mds")):
        stem, _, suffix = stem.rpartition(".")
    return (_FORMAT_OF_SUFFIX.get(suffix) or _FORMAT_OF_SUFFIX.get(_SHARD_NUMBER.sub("", suffix))) if stem else None


def format_of(entry: ListedFile) -> str:
    """The file is opened only if its name does not tell."""
    if format := format_by_name(entry.name):
        return format
    file = entry.file()
    if format := format_by_content(file.head):
        return format
    if advice := why_not_read(file.head):
        raise InputError(f"Cannot read {file.shown}. {advice}")
    if entry.name.endswith(".bin"):
        raise InputError(
            f"Cannot tell the format of {file.shown}. If it is Megatron's, its .idx is missing or damaged: copy that "
            f"too. Otherwise name the format, as in {spelled('format', 'bytes')}."
        )
    raise InputError(
        f"Cannot tell the format of {file.shown} from its name or content. If it is not data, pick the files to read "
        f"with a glob. Otherwise name the format, as in {spelled('format', 'text')}: {', '.join(OPTIONS_OF_FORMAT)}."
    )
