"""`snapshot info`, `export` and `copy`."""

import json
from typing import Any

import click

import snapshot

from .messages import counted, say
from .options import given, json_or_text, pairs, storage_option, version_or_tag
from .status_text import report

_version_option = click.option(
    "--version", type=version_or_tag, metavar="N|TAG", help="[default: the newest that is finished]"
)
_columns_option = click.option(
    "--columns",
    metavar="A,B",
    callback=lambda _, __, text: None if text is None else text.split(","),
    help="Only these columns, in this order.",
)
_progress_option = click.option("--progress/--no-progress", default=None, help="Show a bar. [default: on a terminal]")


@click.command(short_help="Show a snapshot's columns, and what they hold.")
@click.argument("path")
@_version_option
@click.option("--partial", is_flag=True, help="Look at the rows committed so far.")
@_columns_option
@click.option("--json", "in_json", is_flag=True, help="Write the figures as JSON.")
@click.option("--html", metavar="FILE", help="Write a page with the figures and the first rows.")
@storage_option
def info(path: str, in_json: bool, html: str | None, **options: Any) -> None:
    """Describe the rows of the snapshot at PATH. Of a large one, only a sample is read."""
    from snapshot._integrations.look.description import Description, overview_of

    dataset = snapshot.load(path, **options)
    description = Description(overview := overview_of(dataset))
    if html is not None:
        from snapshot._integrations.look.viewer import whole_page
        from snapshot._storage.whole_file import whole_file

        with whole_file(html, options["storage_options"]) as file:
            file.write(whole_page(dataset, overview).encode())
        say("wrote the page")
    if in_json or html is None:
        click.echo(json.dumps(description.to_dict()) if in_json else repr(description))


@click.command(short_help="Write a snapshot as shards of Parquet, JSON Lines or WebDataset.")
@click.argument("path")
@click.argument("folder")
@click.option(
    "--format", type=click.Choice(["parquet", "jsonl", "webdataset"], case_sensitive=False), help="[default: parquet]"
)
@click.option("--shard-bytes", metavar="SIZE", help="About how much a shard holds, uncompressed. [default: 500MB]")
@_version_option
@_columns_option
@click.option("--where", metavar="CONDITION", help="Only rows for which it holds: \"score > 0.5 and lang = 'en'\".")
@click.option("--workers", type=int, metavar="N", help="Worker processes. [default: none]")
@click.option("--engine", metavar="ENGINE", help="As for save.")
@_progress_option
@storage_option
def export(
    path: str, folder: str, version: int | str | None, columns: list[str] | None, where: str | None, **options: Any
) -> None:
    """Write the rows of the snapshot at PATH to the new FOLDER, whole or not at all, and list the shards."""
    dataset = snapshot.load(path, version=version, storage_options=options["storage_options"])
    if where is not None:
        dataset = dataset.filter(where)
    shards = (dataset if columns is None else dataset.select_columns(columns)).export(folder, **given(**options))
    click.echo("\n".join(shards))
    say(f"exported {counted(len(dataset), 'row')} in {counted(len(shards), 'shard')}")


@click.command(short_help="Copy a snapshot, with its versions and tags.")
@click.argument("source")
@click.argument("destination")
@_progress_option
@storage_option
@click.option(
    "--destination-option",
    "destination_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=pairs(json_or_text, nested=True),
    help="As --storage-option, which is for SOURCE. Repeatable.",
)
def copy(source: str, destination: str, **options: Any) -> None:
    """Copy the snapshot at SOURCE to DESTINATION. Run it again to resume, or to copy what is new."""
    report("copied to", snapshot.copy(source, destination, **options))


COMMANDS = (info, export, copy)
