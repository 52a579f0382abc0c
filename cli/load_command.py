"""`snapshot load`."""

import dataclasses
from typing import Any

import click

from .options import at_most_one, flag, json_or_text, pairs, storage_option, timeout_option, version_or_tag
from .output import FORMATS, Destination

_COUNT = click.IntRange(min=0)
_OF_THE_SNAPSHOT = ("wait", "timeout", "partial", "cache", "cache_bytes")
_GOES_WITH = {
    "state_path": "shared",
    "linger": "shared",
    "timeout": "wait",
    "cache_bytes": "cache",
    "split": "part",
    "part": "split",
    "names": "weights",
    **dict.fromkeys(["batch_size", "length", "batch_budget", "weight_column"], "locate"),
    "split_by": "split",
    "split_seed": "split",
    **dict.fromkeys(["pack_mode", "eos", "pad", "overflow"], "pack"),
}


def _names(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else text.split(",")


def _rank(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def _shares(context: click.Context, parameter: click.Parameter, text: str | None) -> dict[str, float] | None:
    number = pairs(click.FLOAT)
    return None if text is None else number(context, parameter, tuple(text.split(",")))


def _weights(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    return None if text is None else [click.FLOAT(weight, parameter, context) for weight in text.split(",")]


def _ids(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    return None if text is None else [click.INT(id_, parameter, context) for id_ in text.split(",")]


def _positions(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    start, _colon, stop = text.partition(":")
    if not (start.isdecimal() and stop.isdecimal() and int(start) <= int(stop)):
        raise click.BadParameter(f"{text!r} is not a range of positions, such as 4096:5120.")
    return int(start), int(stop)


def _filler(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    """A number, or one for each column."""
    if text is None or "=" not in text:
        return None if text is None else json_or_text(text)
    return pairs(json_or_text)(context, parameter, tuple(text.split(",")))


@click.command(short_help="Write a snapshot's rows as JSON Lines, CSV, Arrow or Parquet.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--wait", is_flag=True, help="Wait for the snapshot, and follow its save to the end.")
@timeout_option
@click.option("--partial", is_flag=True, help="Read the rows committed so far.")
@click.option(
    "--version",
    "versions",
    type=version_or_tag,
    multiple=True,
    metavar="N|TAG",
    help="Once for each PATH. [default: newest finished]",
)
@click.option(
    "--format", "format_", type=click.Choice(FORMATS, case_sensitive=False), help="[default: by FILE's name, or jsonl]"
)
@click.option("-o", "--output", metavar="FILE", help="Write to FILE or a URL, which appears only once it is whole.")
@click.option("--raw-csv", is_flag=True, help="Do not guard text that a spreadsheet would run as a formula.")
@click.option("--nan-as-null", is_flag=True, help="In JSON, write null for NaN and infinities, as strict parsers need.")
@click.option("--columns", metavar="A,B", callback=_names, help="Only these columns, in this order.")
@click.option("--where", metavar="CONDITION", help="Only rows for which it holds: \"score > 0.5 and lang = 'en'\".")
@click.option("--unique", metavar="A,B", callback=_names, help="Only the first row of each value in these columns.")
@click.option("--row-ids", metavar="N,N", callback=_ids, help="Only the rows with these ids, in this order.")
@click.option("--with-row-ids", is_flag=True, help="Add the column row_id.")
@click.option("--split", metavar="NAME=SHARE,...", callback=_shares, help="Parts, such as train=0.98,test=0.02.")
@click.option("--part", metavar="NAME", help="With --split, the part to read.")
@click.option("--split-by", metavar="COLUMN", help="With --split, keep rows of one value together.")
@click.option("--split-seed", type=_COUNT, metavar="N", help="The seed of the split. [default: 0]")
@click.option("--with-columns", multiple=True, metavar="PATH", help="Add that snapshot's columns. Repeatable.")
@click.option("--on", metavar="A,B", callback=_names, help="Pair the rows of --with-columns or --zip by this key.")
@click.option("--missing", metavar="RULE", help="For a row without a partner: error (the default), drop or none.")
@click.option("--rename", multiple=True, metavar="OLD=NEW", callback=pairs(), help="Rename a column. Repeatable.")
@click.option("--zip", is_flag=True, help="Pair the rows of the PATHs, instead of reading one after another.")
@click.option("--weights", metavar="W,W", callback=_weights, help="Mix the PATHs by these weights, without end.")
@click.option("--names", metavar="A,B", callback=_names, help="With --weights, the sources' names. [default: PATHs]")
@click.option("--pack", type=int, metavar="LENGTH", help="Pack the documents in --columns into rows of this length.")
@click.option("--pack-mode", metavar="MODE", help="split (the default) cuts documents anywhere; whole keeps them.")
@click.option("--eos", metavar="N", callback=_filler, help="With --pack, added after each document. Or A=N,B=N.")
@click.option("--pad", metavar="N", callback=_filler, help="With --pack, the padding. Or A=N,B=N. [default: 0]")
@click.option("--overflow", metavar="RULE", help="For a whole document that is too long: split, truncate or error.")
@click.option("--limit", type=_COUNT, metavar="N", help="Stop after N rows.")
@click.option("--skip", type=_COUNT, default=0, metavar="N", help="Seek past this rank's first N rows.")
@click.option("--shuffle", is_flag=True, help="Mix the whole snapshot.")
@click.option("--shuffle-live", is_flag=True, help="Mix nearby rows as they arrive.")
@click.option("--shuffle-exact", is_flag=True, help="A true permutation, which reads more.")
@click.option("--seed", type=_COUNT, default=0, metavar="N", help="The seed of the shuffle. [default: 0]")
@click.option("--epoch", type=_COUNT, default=0, metavar="N", help="Each epoch has its own shuffle. [default: 0]")
@click.option("--shuffle-bytes", metavar="SIZE", help='The shuffle\'s buffer, or "auto". [default: 256MiB]')
@click.option("--rank", metavar="R", callback=_rank, help='Which share to read, from 0; or "auto" to ask the launcher.')
@click.option("--world-size", type=int, metavar="W", help="How many shares there are.")
@click.option("--contiguous", is_flag=True, help="Make each share one run of the rows, so it fetches only those.")
@click.option("--remainder", metavar="RULE", help="For rows that do not divide: keep (the default), pad or drop.")
@click.option("--locate", metavar="A:B", callback=_positions, help="Name the rows at these positions of a loader.")
@click.option("--batch-size", type=int, metavar="N", help="With --locate, that of one of the run's ranks.")
@click.option("--length", metavar="COLUMN", help="With --locate, the loader's length.")
@click.option("--batch-budget", type=float, metavar="N", help="With --locate, the loader's batch_budget.")
@click.option("--weight-column", metavar="COLUMN", help="With --locate, the loader's weights.")
@click.option("--shared", metavar="NAME", help="Share one stored position with all readers of this name.")
@click.option("--state-path", metavar="PATH", help="With --shared, where the position is kept.")
@click.option("--linger", is_flag=True, help="With --shared, stay until the other readers' rows are done too.")
@click.option("--cache", metavar="FOLDER", help="Keep blocks of a remote snapshot here.")
@click.option("--cache-bytes", metavar="SIZE", help="The most that the cache may hold.")
@storage_option
def load(format_: str | None, output: str | None, raw_csv: bool, nan_as_null: bool, **options: Any) -> None:
    """Write the rows of the snapshot at each PATH to standard output, or to a file."""
    _check_combination(options)
    target = Destination(output, format_, options["storage_options"])
    is_endless = options["weights"] and options["limit"] is None and not options["locate"]
    if is_endless and (target.is_atomic or target.format == "parquet"):
        raise click.UsageError("A mixture has no end, and a file needs one. Give --limit.")
    if raw_csv and target.format != "csv":
        raise click.UsageError("--raw-csv goes with --format csv.")
    if nan_as_null and target.is_binary:
        raise click.UsageError("--nan-as-null goes with --format jsonl or csv.")
    if options["shared"] is not None and (target.is_atomic or target.is_binary):
        raise click.UsageError(
            "With --shared, each row is written by itself and is then done. That takes JSON Lines or CSV, and not a "
            "file that appears only at the end (-o). Write to standard output, as in: >> rows.jsonl"
        )

    from .export import export  # Arrow is slow to import
    from .selection import RowOptions
    from .view import View

    opening = {name: options.pop(name) for name in _OF_THE_SNAPSHOT}
    options["opening"] = opening | {"storage_options": options["storage_options"]}
    view = View(**{field.name: options.pop(field.name) for field in dataclasses.fields(View)})
    for kind in ("live", "exact"):
        if options.pop(f"shuffle_{kind}"):
            options["shuffle"] = kind
    export(view, RowOptions(**options), target, raw_csv, nan_as_null)


def _check_combination(options: dict[str, Any]) -> None:
    """Refuse options that would be ignored."""
    used = {name for name, value in options.items() if value is not None and value is not False}
    used -= {"skip"} if not options["skip"] else set()
    at_most_one(**{name: options[name] for name in ("shuffle", "shuffle_live", "shuffle_exact", "contiguous")})
    at_most_one(with_row_ids=options["with_row_ids"], pack="pack" in used)
    at_most_one(wait=options["wait"], partial=options["partial"])
    for name in ("rank", "world_size", "skip", "remainder", "shuffle_bytes", "contiguous"):
        at_most_one(shared="shared" in used, **{name: name in used})
    for name in ("shared", "skip", "limit"):
        at_most_one(locate="locate" in used, **{name: name in used})
    if "locate" in used and not used & {"batch_size", "batch_budget"}:
        raise click.UsageError("The order depends on the run's batch. Give --locate its --batch-size and --world-size.")
    for name, needed in _GOES_WITH.items():
        if name in used and needed not in used:
            raise click.UsageError(f"{flag(name)} goes with {flag(needed)}.")
    if "part" in used and options["part"] not in options["split"]:
        raise click.UsageError(f"--part must be one of {', '.join(options['split'])}, not {options['part']!r}.")
    paths = len(options["paths"])
    if options["zip"] and paths < 2:
        raise click.UsageError("--zip pairs the rows of two paths or more.")
    if (pairing := used & {"on", "missing"}) and not (options["zip"] or options["with_columns"]):
        raise click.UsageError(f"{flag(min(pairing))} goes with --with-columns or --zip.")
    if "weights" in used:
        for name in ("shared", "zip", "with_columns"):
            at_most_one(weights=True, **{name: options[name]})
        if not len(options["weights"]) == len(set(options["paths"])) == paths:
            raise click.UsageError(f"--weights takes one number for each of the {paths} paths, which must differ.")
    if "names" in used and not len(options["names"]) == len(set(options["names"])) == paths:
        raise click.UsageError(f"--names takes one name for each of the {paths} paths, and they must differ.")
    if paths == 1:  # the last counts, as for any other option
        options["versions"] = options["versions"][-1:]
    if len(options["versions"]) not in (0, paths):
        raise click.UsageError(f"Give --version once for each of the {paths} paths, in their order.")
