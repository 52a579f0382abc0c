"""`snapshot status`, `wait`, `verify`, `cancel`, `clean` and `finish`."""

import time
from typing import Any

import click

import snapshot

from .messages import counted, printable, say
from .options import storage_option, timeout_option
from .screen import Screen
from .status_text import as_json, as_text, report

_LOCAL_INTERVAL, _REMOTE_INTERVAL = 0.5, 2.0


@click.command(short_help="Show what a snapshot holds, and who is writing to it.")
@click.argument("path")
@click.option("--watch", is_flag=True, help="Keep showing it until the save finishes or fails.")
@click.option("--json", "in_json", is_flag=True, help="Write one line of JSON; with --watch, one for each change.")
@storage_option
def status(path: str, watch: bool, in_json: bool, **options: Any) -> None:
    """Show the newest version of the snapshot at PATH, with a line for each stream."""
    screen = Screen(in_place=not in_json, gap="" if in_json else "\n")
    current = _once_it_appears(path, options) if watch else snapshot.status(path, **options)
    while True:
        last = not watch or current.state in ("finished", "failed")
        screen.show(as_json(current) if in_json else as_text(current), last)
        if last:
            break
        _pause(path)
        current = snapshot.status(path, **options)
    if watch and current.state == "failed":
        raise click.exceptions.Exit(snapshot.SaveFailedError.exit_code)


def _once_it_appears(path: str, options: dict[str, Any]) -> "snapshot.Status":
    said = False
    while True:
        try:
            return snapshot.status(path, **options)
        except snapshot.NotFoundError as error:
            if not said:  # the error names the path without its credentials
                say(f"{str(error).partition('. ')[0]} yet; waiting for one")
            said = True
        _pause(path)


def _pause(path: str) -> None:
    time.sleep(_REMOTE_INTERVAL if "://" in path else _LOCAL_INTERVAL)


@click.command(short_help="Wait until a save has finished.")
@click.argument("path")
@timeout_option
@storage_option
def wait(path: str, **options: Any) -> None:
    """Wait for the snapshot at PATH to appear, and for its running save to finish."""
    report("finished", snapshot.wait(path, **options))


@click.command(short_help="Check every stored byte.")
@click.argument("path")
@storage_option
def verify(path: str, **options: Any) -> None:
    """Read all versions of the snapshot at PATH, and name the first file that is damaged or missing."""
    report("verified", snapshot.verify(path, **options))


@click.command(short_help="Stop the running save.")
@click.argument("path")
@storage_option
def cancel(path: str, **options: Any) -> None:
    """Stop the save that is running at PATH. Its rows are kept, and `save --resume` goes on from them."""
    after = snapshot.cancel(path, **options)
    report("nothing to cancel at" if after.state == "finished" and not after.unfinished_rewrite else "cancelled", after)


@click.command(short_help="Remove what ended saves left behind.")
@click.argument("path")
@click.option("--dry-run", is_flag=True, help="List the files, and remove nothing.")
@storage_option
def clean(path: str, dry_run: bool, **options: Any) -> None:
    """Remove and list the files at PATH that no version needs. It is safe beside a running save."""
    names = snapshot.clean(path, dry_run=dry_run, **options)
    for name in names:
        click.echo(printable(name))
    say(f"{'would remove' if dry_run else 'removed'} {counted(len(names), 'file')}")


@click.command(short_help="End a version that was left open.")
@click.argument("path")
@storage_option
def finish(path: str, **options: Any) -> None:
    """End the version at PATH that `save --no-finish` left open."""
    report("finished", snapshot.finish(path, **options))


COMMANDS = (status, wait, verify, cancel, clean, finish)
