"""From a dataset, through an encoder, to the output."""

import sys

from snapshot import Dataset, Mixture

from .arrow_encoders import ArrowEncoder, ParquetEncoder
from .encoder import OutputEncoder
from .output import Destination
from .pump import Pump
from .selection import RowOptions, batches_of
from .text_encoders import CsvEncoder, JsonLinesEncoder
from .view import View


def export(view: View, selection: RowOptions, output: Destination, raw_csv: bool, nan_as_null: bool) -> None:
    with output.opened() as write:
        dataset, source = view.open()
        if selection.locate:
            lines = selection.located(source)
            encoder = _encoder(lines, output, raw_csv, nan_as_null)  # which asks it only for its schema
            write(encoder.encode(lines.to_batches() if output.is_binary else lines.to_pylist()) + encoder.finish())
            return
        is_a_range = selection.is_a_range and not isinstance(source, Mixture)
        # These have one schema for all rows. Where no one can read them before the end, wait until it is final.
        must_settle = output.format == "parquet" or (output.is_atomic and output.format != "jsonl")
        bounded = is_a_range and selection.limit is not None
        if must_settle and not bounded and not _has_ended(dataset):
            dataset.head(sys.maxsize)  # waits
        in_bulk = output.is_binary and is_a_range and (must_settle or _has_ended(dataset))
        if in_bulk:
            dataset = selection.range_of(dataset)
        elif must_settle and bounded:
            selection.range_of(dataset)  # waits
        encoder = _encoder(dataset, output, raw_csv, nan_as_null)

        def send(items: list[object]) -> int:
            data = encoder.encode(items)
            write(data)
            return encoder.size_of(items, data)

        if in_bulk:
            for batch in batches_of(dataset):
                send([batch])
        else:
            with selection.rows(source, "arrow" if output.is_binary else "python") as rows:
                if selection.shared is None:
                    Pump(send, output.check_is_read).run(rows)
                else:
                    for row in rows:  # asking for the next says that this one is done
                        send([row])
        write(encoder.finish())


def _has_ended(dataset: Dataset) -> bool:
    try:
        len(dataset)
    except TypeError:
        return False
    return True


def _encoder(dataset: Dataset, output: Destination, raw_csv: bool, nan_as_null: bool) -> OutputEncoder:
    if output.format == "jsonl":
        return JsonLinesEncoder(nan_as_null)
    if output.format == "csv":
        return CsvEncoder(dataset, guard_formulas=not raw_csv, nan_as_null=nan_as_null)
    if output.format == "parquet":
        return ParquetEncoder(dataset)
    return ArrowEncoder(dataset, as_file=output.is_atomic and output.suffix != ".arrows")
