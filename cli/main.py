"""The entry point: the list of commands, and how each way of ending becomes an exit code."""

import contextlib
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import click

import snapshot

from . import history_commands, load_command, look_commands, save_command, upkeep_commands
from .messages import say

_INTERRUPTED = 130


@dataclass
class _Run:
    debug: bool = False


def _debug_option() -> click.Option:
    def remember(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.obj.debug |= value

    help_ = "Show the whole traceback of an error."
    return click.Option(["--debug"], is_flag=True, expose_value=False, callback=remember, help=help_)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(snapshot.__version__, message="snapshot %(version)s")
def commands() -> None:
    """Write a dataset once with many workers, and read it while it is being written.

    \b
      snapshot save data.jsonl out --workers 4 --map steps.py:prepare
      snapshot load out --wait | head
    """


commands.params.append(_debug_option())
_OTHERS = (*look_commands.COMMANDS, *upkeep_commands.COMMANDS, *history_commands.COMMANDS)
for _command in (save_command.save, load_command.load, *_OTHERS):
    _command.params.append(_debug_option())
    commands.add_command(_command)


def main(arguments: Sequence[str] | None = None) -> int:
    run = _Run()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            words = list(sys.argv[1:] if arguments is None else arguments)
            with commands.make_context("snapshot", words, obj=run) as context:
                commands.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        with contextlib.suppress(OSError):
            error.show(shown := io.StringIO())
            click.echo(_safe(shown.getvalue()), err=True, nl=False)  # it may quote an argument
        return error.exit_code
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Exception, KeyboardInterrupt) as error:
        if run.debug:
            traceback.print_exc()
        return _report(error)
    return 0


def _safe(text: str) -> str:
    from snapshot._storage.urls import without_credentials  # `--help` does without it

    return without_credentials(text)


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        say("interrupted")
        return _INTERRUPTED
    if isinstance(error, snapshot.SnapshotError):
        say(f"error: {error}")
        return error.exit_code
    advice = "" if isinstance(error, OSError) else " (run again with --debug to see where)"
    say(_safe(f"error: {type(error).__name__}: {error}{advice}"))
    return 1
