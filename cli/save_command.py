"""`snapshot save`."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import click

import snapshot
from snapshot._write.sources.input_options import FLAGGED

from .messages import say
from .options import at_most_one, flag, given, json_or_text, pairs, storage_option
from .status_text import report

_PYTHON_OBJECT = re.compile(r".+\.py:[\w.]+")
_LIKE_A_PATH = re.compile(r"/|\.[A-Za-z]\w*\Z")


def _number_or_text(text: str) -> float | str:
    """The library says what is wrong with text."""
    try:
        return float(text)
    except ValueError:
        return text


@click.command(short_help="Save files, standard input or a Python object as a snapshot.")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("dest")
@click.option("--map", "map_", metavar="FILE.py:NAME", help="A function or class to run on each item; or MODULE:NAME.")
@click.option("--map-batch-size", type=int, metavar="N", help="Give the map the columns of up to N items at once.")
@click.option(
    "--concurrency", type=int, metavar="N", help="Items in the map at once on each worker. [default: 1, or 64 if async]"
)
@click.option("--retries", type=int, metavar="N", help="Try an item whose map raised up to N more times, with backoff.")
@click.option("--workers", type=int, metavar="N", help="Worker processes. [default: none, or all of a cluster]")
@click.option("--engine", metavar="ENGINE", help="local, ray, ray://HOST:PORT, dask or tcp://HOST:PORT.")
@click.option(
    "--resources",
    multiple=True,
    metavar="NAME=AMOUNT",
    callback=pairs(_number_or_text),
    help="What each worker asks of Ray or Dask, such as GPU=1. Repeatable.",
)
@click.option("--compression", metavar="CODEC", help="auto (the default), zstd, snappy, gzip or none.")
@click.option("--resume", is_flag=True, help="Create, continue or join the save; do nothing if it is finished.")
@click.option("--append", is_flag=True, help="Add a version with these rows after the others.")
@click.option("--overwrite", is_flag=True, help="Add a version with only these rows.")
@click.option("--cache-mode", is_flag=True, help="Make DEST hold this input and map, saving only if they have changed.")
@click.option(
    "--depends-on",
    multiple=True,
    metavar="PATH|TEXT",
    help="A file or folder whose content, or else a text, counts as part of the map. Repeatable.",
)
@click.option("--retry-skipped", is_flag=True, help="With --resume, map a finished save's skipped items again.")
@click.option("--force", is_flag=True, help="With --resume, go on though the input or the map has changed.")
@click.option("--detach", is_flag=True, help="Start the save and return; it goes on by itself.")
@click.option("--no-finish", is_flag=True, help="Leave the version open until `snapshot finish`.")
@click.option("--order", metavar="ORDER", help="source (the default) or arrival.")
@click.option("--chunk-bytes", metavar="SIZE", help="The size of a chunk file. [default: 64MiB]")
@click.option("--flush-interval", type=float, metavar="SECONDS", help="The longest a row is uncommitted. [default: 10]")
@click.option("--lease", type=float, metavar="SECONDS", help="How long a silent worker keeps its work. [default: 30]")
@click.option("--max-errors", type=int, metavar="N", help="Skip and record up to N items that fail.")
@click.option("--schema", metavar="FILE.py:NAME", help="A pyarrow schema that the rows must fit; or MODULE:NAME.")
@click.option("--exact", is_flag=True, help="Keep each row as given: absent keys, ints among floats, mixed types.")
@click.option(
    "--metadata",
    multiple=True,
    metavar="KEY=VALUE",
    callback=pairs(json_or_text, nested=True),
    help="Store this with the snapshot. Values may be JSON, and dotted keys nest. Repeatable.",
)
@click.option("--progress/--no-progress", default=None, help="Show a progress bar. [default: on a terminal]")
@click.option("--input-format", metavar="FORMAT", help="jsonl, csv, parquet and so on. [default: by name and content]")
@click.option("--split", metavar="NAME", help="Read only the files of this split, such as train; all joins them.")
@click.option("--sort", metavar="ORDER", help="natural (the default: part-2 before part-10), text or random.")
@click.option("--seed", metavar="N", help="The seed of --sort random. [default: 0]")
@click.option("--allow-missing", is_flag=True, help="Save what is there, though a shard, a file or a partner is not.")
@click.option("--path-column", metavar="NAME", help="Add a column with each row's file.")
@click.option("--labels", metavar="folder|top", help="Label each image or sound by its folder, or by the first one.")
@click.option("--classes", metavar="A,B", help="The classes in the order of their labels. [default: sorted]")
@click.option("--pair", is_flag=True, help="Files with one stem, such as 7.wav and 7.txt, are one row.")
@click.option("--decode", is_flag=True, help="Decode .txt, .json, .cls and .npy in paired files and WebDataset.")
@click.option("--metadata-file", metavar="TABLE", help="A table that names the images or sounds, and adds columns.")
@click.option("--file-column", metavar="NAME", help="The column of that table that names the files.")
@click.option("--delimiter", metavar="CHAR", help='What separates CSV fields: a character, or "tab".')
@click.option("--escape", metavar="CHAR", help="What comes before a quote in a CSV value. [default: another quote]")
@click.option("--encoding", metavar="NAME", help="The encoding of text input, such as cp1252.")
@click.option("--decimal", metavar="CHAR", help='The decimal mark in CSV: "." or ",".')
@click.option("--skip-rows", metavar="N", help="Rows above the header of a CSV file.")
@click.option(
    "--input-option",
    "input_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=pairs(),
    help="Any other option of snapshot.files, such as header=false. Repeatable.",
)
@storage_option
def save(
    sources: tuple[str, ...],
    dest: str,
    map_: str | None,
    schema: str | None,
    detach: bool,
    no_finish: bool,
    input_options: dict[str, Any],
    **options: Any,
) -> None:
    """Save each SOURCE, in order, as the snapshot at DEST.

    A SOURCE is a file, folder, glob or URL; - for JSON Lines on standard input; or FILE.py:NAME for a Python object,
    or a function that returns one.
    """
    from . import user_code

    mode = at_most_one(**{name: options.pop(name) for name in ("resume", "append", "overwrite", "cache_mode")})
    mode = "cache" if mode == "cache_mode" else mode
    at_most_one(detach=detach, no_finish=no_finish)
    if options["force"] and mode != "resume":
        raise click.UsageError("--force goes with --resume. To replace a snapshot's rows, use --overwrite.")
    if options["retry_skipped"] and mode != "resume":
        raise click.UsageError("--retry-skipped goes with --resume.")
    if detach and "-" in sources:
        raise click.UsageError("A save from standard input cannot --detach, since its input ends with this command.")
    if dest == "-":
        raise click.UsageError("DEST is a folder or a URL. For standard input, write: snapshot save - DEST")
    flags = given(format=options.pop("input_format"), metadata=options.pop("metadata_file"))
    flags |= {name: value for name in FLAGGED if (value := options.pop(name)) not in (None, False)}
    if twice := flags.keys() & input_options.keys():
        raise click.UsageError(f"The input option {min(twice)!r} is given twice.")

    data = data_of(sources, flags | input_options, options["storage_options"])
    options["map"] = None if map_ is None else user_code.load_map(map_)
    options["schema"] = None if schema is None else user_code.find(schema)
    options["depends_on"] = list(map(_dependency, options["depends_on"])) or None
    options = given(mode=mode, **options)
    try:
        if detach:
            path = snapshot.distributed_save(data, dest, **options).status().path
            say(f"saving {path} in the background. Follow it with: snapshot status --watch {shlex.quote(path)}")
        else:
            report("added to" if no_finish else "saved", snapshot.save(data, dest, finish=not no_finish, **options))
    except BrokenPipeError as error:  # it must not pass for a reader that has had enough, which is success
        raise snapshot.StorageError("A pipe or a connection broke during the save. Go on with --resume.") from error


def _dependency(text: str) -> Path | str:
    if os.path.lexists(text):
        return Path(text)
    if _LIKE_A_PATH.search(text):  # perhaps a slip, after which no change to the file would be noticed
        say(f"--depends-on {shlex.quote(text)} names no file or folder, so it counts as text.")
    return text


def data_of(sources: tuple[str, ...], input_options: dict[str, Any], storage_options: dict[str, Any] | None) -> Any:
    from . import user_code

    objects = [source for source in sources if _PYTHON_OBJECT.fullmatch(source) and not os.path.exists(source)]
    if not objects:
        if "storage_options" in input_options:
            raise click.UsageError("Give storage options with --storage-option.")
        return snapshot.files(*sources, storage_options=storage_options, **input_options)
    if len(sources) > 1:
        raise click.UsageError(f"{objects[0]} is a Python object, so it must be the only SOURCE.")
    if input_options:
        name = min(input_options)
        others = {"format": "--input-format", "metadata": "--metadata-file"}
        spelled = flag(name) if name in FLAGGED else others.get(name, "--input-option")
        raise click.UsageError(f"{spelled} is for files, but {objects[0]} is a Python object.")
    return user_code.load_source(objects[0])
