"""`snapshot log`, `tag`, `untag`, `compact`, `delete`, `upsert`, `diff` and `prune`."""

import dataclasses
import json
from typing import Any

import click

import snapshot

from .messages import counted, printable, say, size
from .options import at_most_one, given, pairs, storage_option, version_or_tag
from .save_command import data_of
from .status_text import report, table

_KINDS = ("added", "deleted", "changed")

_workers_option = click.option("--workers", type=int, metavar="N", help="Worker processes. [default: none]")
_engine_option = click.option("--engine", metavar="ENGINE", help="As for save.")
_progress_option = click.option("--progress/--no-progress", default=None, help="Show a bar. [default: on a terminal]")


@click.command(short_help="List a snapshot's versions, and how each was made.")
@click.argument("path")
@click.option("--json", "in_json", is_flag=True, help="Write a line of JSON for each version.")
@storage_option
def log(path: str, in_json: bool, **options: Any) -> None:
    """List the finished versions of the snapshot at PATH, oldest first."""
    versions = snapshot.versions(path, **options)
    if in_json:
        lines = [json.dumps(dataclasses.asdict(each) | {"date": each.date.isoformat()}) for each in versions]
    else:
        rows = [
            [
                *(str(each.version), f"{each.date:%Y-%m-%d %H:%M:%S}", each.mode),
                "(pruned)" if each.pruned else ", ".join(each.tags),
                *(f"{each.rows:,}", f"{each.added - each.deleted:+,}", f"{each.skipped:,}", size(each.bytes)),
            ]
            for each in versions
        ]
        header = ["version", "date (UTC)", "mode", "tags", "rows", "change", "skipped", "size"]
        sources = [
            "from",
            *(", ".join(each.inputs) + (f" through {each.map}" if each.map else "") for each in versions),
        ]
        lines = [f"{line}  {source}".rstrip() for line, source in zip(table(header, rows, 4)[1:], sources, strict=True)]
    for line in lines:
        click.echo(printable(line))


@click.command(short_help="Name a version, and keep it from being pruned.")
@click.argument("path")
@click.argument("name")
@click.option("--version", type=version_or_tag, metavar="N|TAG", help="[default: the newest that is finished]")
@storage_option
def tag(path: str, name: str, **options: Any) -> None:
    """Give a version of the snapshot at PATH the tag NAME."""
    say(f"tagged version {snapshot.tag(path, name, **options)} as {name}")


@click.command(short_help="Remove a tag.")
@click.argument("path")
@click.argument("name")
@storage_option
def untag(path: str, name: str, **options: Any) -> None:
    """Remove the tag NAME from the snapshot at PATH. Its version stays until it is pruned."""
    snapshot.untag(path, name, **options)
    say(f"removed the tag {name}")


@click.command(short_help="Join small chunks, as a new version.")
@click.argument("path")
@_workers_option
@_engine_option
@click.option("--chunk-bytes", metavar="SIZE", help="The size of a full chunk. [default: 64MiB]")
@_progress_option
@storage_option
def compact(path: str, **options: Any) -> None:
    """Add a version to the snapshot at PATH with the same rows, in full chunks. If it is stopped, run it again."""
    before = snapshot.status(path, storage_options=options["storage_options"])
    after = snapshot.compact(path, **given(**options))
    report("nothing to compact at" if after.version == before.version else "compacted", after)


@click.command(short_help="Take rows out, as a new version.")
@click.argument("path")
@click.option("--where", metavar="CONDITION", help="The rows to delete: \"user = 'x' or score < 0.1\".")
@click.option("--function", metavar="FILE.py:NAME", help="Or a function that is true for each row to delete.")
@click.option("--columns", metavar="A,B", help="With --function, read and give it only these columns.")
@_workers_option
@_engine_option
@click.option("--dry-run", is_flag=True, help="Count the rows, and change nothing.")
@_progress_option
@storage_option
def delete(path: str, where: str | None, function: str | None, columns: str | None, **options: Any) -> None:
    """Add a version to the snapshot at PATH without some rows. Older versions have them until `snapshot prune`."""
    from .user_code import find

    if where is not None and function is None and columns is None:
        condition: Any = where
    elif function is not None and where is None:
        condition = find(function)
    else:
        raise click.UsageError("Give either --where, or --function with or without --columns.")
    done = snapshot.delete(path, condition, columns=None if columns is None else columns.split(","), **given(**options))
    rows = f"{counted(done.deleted, 'row')} in {counted(done.rewritten, 'chunk')}"
    if options["dry_run"]:
        say(f"would delete {rows} of {done.path}, version {done.version}")
        return
    report(f"deleted {rows} of" if done.deleted else "no row matches at", done)
    if done.deleted:
        say("older versions still have them; `snapshot prune --older-than 0` removes those")


@click.command(short_help="Replace the rows that have some keys, and append the others.")
@click.argument("path")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--on", required=True, metavar="A,B", help="The column or columns of the key.")
@click.option("--input-format", metavar="FORMAT", help="As for save.")
@click.option(
    "--input-option", "input_options", multiple=True, metavar="KEY=VALUE", callback=pairs(), help="As for save."
)
@click.option("--max-errors", type=int, metavar="N", help="Skip up to N items that cannot be read.")
@_workers_option
@_engine_option
@_progress_option
@storage_option
def upsert(path: str, sources: tuple[str, ...], on: str, input_options: dict[str, Any], **options: Any) -> None:
    """Add a version to the snapshot at PATH with the rows of each SOURCE, which is as for save.

    A row whose key is there replaces the columns that it has. If it is stopped, run it again.
    """
    rows = data_of(sources, given(format=options.pop("input_format")) | input_options, options["storage_options"])
    done = snapshot.upsert(path, rows, on.split(","), **given(**options))
    report(f"updated {counted(done.updated, 'row')} and added {done.added:,} to", done)


@click.command(short_help="Count or write the rows that differ between two versions.")
@click.argument("path")
@click.argument("old", type=version_or_tag)
@click.argument("new", type=version_or_tag, required=False)
@click.option("--json", "in_json", is_flag=True, help="Write the counts as JSON.")
@click.option("--show", type=click.Choice(_KINDS), help="Write those rows as JSON Lines.")
@storage_option
def diff(path: str, in_json: bool, show: str | None, **options: Any) -> None:
    """Compare the version or tag OLD of the snapshot at PATH with NEW, by default the newest."""
    from .output import Destination
    from .pump import Pump
    from .text_encoders import JsonLinesEncoder

    at_most_one(json=in_json, show=show)
    found = snapshot.diff(path, **options)
    if show is None:
        counts = {kind: len(getattr(found, kind)) for kind in _KINDS}
        click.echo(json.dumps(counts) if in_json else ", ".join(f"{count:,} {kind}" for kind, count in counts.items()))
        return
    output, encoder = Destination(None, "jsonl"), JsonLinesEncoder()
    with output.opened() as write:

        def send(rows: list[object]) -> int:
            write(data := encoder.encode(rows))
            return len(data)

        Pump(send, output.check_is_read).run(iter(getattr(found, show)))


@click.command(short_help="Remove the data of old versions.")
@click.argument("path")
@click.option("--older-than", metavar="AGE", help="How long ago a version must have been replaced. [default: 7d]")
@click.option("--dry-run", is_flag=True, help="List the files, and remove nothing.")
@_progress_option
@storage_option
def prune(path: str, **options: Any) -> None:
    """Remove and list the files at PATH that only old versions without a tag need. It cannot be undone."""
    pruned = snapshot.prune(path, **given(**options))
    for name in pruned.files:
        click.echo(printable(name))
    what = f"{counted(len(pruned.versions), 'version')}: {counted(len(pruned.files), 'file')}, {size(pruned.bytes)}"
    say(f"{'would prune' if options['dry_run'] else 'pruned'} {what}; keeping {counted(len(pruned.kept), 'version')}")


COMMANDS = (log, tag, untag, compact, delete, upsert, diff, prune)
