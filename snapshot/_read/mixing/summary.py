"""A mixture as a table."""

import operator

from snapshot._read.mixing.spec import SCALE, MixSpec


def summary(spec: MixSpec) -> str:
    """It never waits for a save."""
    extents = {name: rows.poll() for name, rows in spec.sources.items()}
    title = f"Mixture of {'endless' if spec.stop is None else f'{spec.stop:,}'} rows"
    if spec.given_stages is None and not all(extent.is_complete for extent in extents.values()):
        return f"{title} of {', '.join(extents)}, weighed by length once their saves have finished"
    stages = [stage for stage in spec.stages() if spec.stop is None or stage.first_row < max(spec.stop, 1)]
    stops = [stage.first_row for stage in stages[1:]] + [spec.stop or 0]
    shares = ["share"] if len(stages) == 1 else [f"share from {stage.first_row:,}" for stage in stages]
    lines = [["source", "rows", *shares, "passes" if spec.stop is not None else "passes a million rows"]]
    for name, (rows, is_complete) in extents.items():
        own = [dict(stage.weights).get(name, 0) / SCALE for stage in stages]
        spans = [stop - stage.first_row for stage, stop in zip(stages, stops, strict=True)]
        taken = own[-1] * 1e6 if spec.stop is None else sum(map(operator.mul, own, spans))
        passes = f"{taken / rows:,.2f}" if is_complete and rows else "-"
        lines.append([name, f"{rows:,}{'' if is_complete else ' so far'}", *(f"{100 * s:.3g}%" for s in own), passes])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in lines]
    return "\n".join([title, *table])
