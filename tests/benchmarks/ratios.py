"""The targets that are ratios between the cells of one run."""

from dataclasses import dataclass

from tests.benchmarks.cells import FIGURES
from tests.benchmarks.run import Target
from tests.benchmarks.tables import number
from tests.benchmarks.tools import PEERS, TOOLS

BEST, BEST_COMPRESSING, PAYLOAD = "the best peer", "the best peer that compresses", "the bytes given"
_NAMES = {"gpt2": "GPT-2 tokens", "xlmr": "XLM-R tokens"}
_COMPRESSED = 0.9  # a peer compresses a workload if it stores it in less than this share of its bytes


@dataclass(frozen=True)
class Ratio:
    figure: str
    workload: str
    limit: float
    against: str  # a tool's name, or one of the constants above
    tool: str = "snapshot"

    @property
    def target(self):
        against = TOOLS[self.against].label if self.against in TOOLS else self.against
        setting = "" if self.tool == "snapshot" else ", uncompressed"
        what = f"{FIGURES[self.figure]}, {_NAMES.get(self.workload, self.workload)}{setting}, against {against}"
        return Target(what, "at most" if self.figure == "size" else "at least", self.limit)


RATIOS = [
    Ratio("shuffled", "blobs", 1, BEST),
    Ratio("rows", "text", 1, "lance"),
    Ratio("rows", "text", 1.2, "parquet"),
    Ratio("rows", "text", 100, "tfdata"),
    Ratio("rows", "gpt2", 2, BEST_COMPRESSING),
    Ratio("rows", "blobs", 2, "parquet"),
    Ratio("rows", "nested", 1, "parquet"),
    Ratio("write", "text", 1, "parquet"),
    Ratio("write", "gpt2", 1, "parquet"),
    Ratio("write", "xlmr", 1, "parquet"),
    Ratio("write", "nested", 1, "parquet"),
    Ratio("write", "blobs", 0.8, "plain"),
    Ratio("size", "text", 1.1, "parquet"),
    Ratio("size", "blobs", 1.01, PAYLOAD),
]


def judge_cells(cells):
    """An outcome for each ratio that has both of its sides in the run."""
    outcomes = (_judge(ratio, [cell for cell in cells if cell.workload == ratio.workload]) for ratio in RATIOS)
    return [outcome for outcome in outcomes if outcome]


def _judge(ratio, cells):
    figure, target = ratio.figure, ratio.target
    ours = next((cell for cell in cells if cell.tool == ratio.tool), None)
    rivals = [cell for cell in cells if _is_rival(ratio, cell)]
    if ours is None or not (rivals or ratio.against == PAYLOAD):
        return None
    # With a peer's figure missing, nobody knows which peer is the best.
    if broken := next((cell for cell in (ours, *rivals) if figure in cell.failures), None):
        return target.failed(f"{TOOLS[broken.tool].label}: {broken.failures[figure]}")
    if ratio.against == PAYLOAD:
        return target.measured(ours.figures[figure] / ours.payload_bytes)
    best = max(rivals, key=lambda cell: cell.figures[figure])
    size, unit = (1e6, "MB") if figure == "size" else (1e3, "thousand rows a second")
    detail = f"{number(ours.figures[figure] / size)} and {number(best.figures[figure] / size)} {unit}"
    if ratio.against not in TOOLS:
        detail += f" ({TOOLS[best.tool].label}, of {len(rivals)})"
    return target.measured(ours.figures[figure] / best.figures[figure], detail)


def _is_rival(ratio, cell):
    if ratio.figure not in cell.figures | cell.failures:
        return False
    if ratio.against not in (BEST, BEST_COMPRESSING):
        return cell.tool == ratio.against
    is_peer = TOOLS[cell.tool] in PEERS
    if ratio.against == BEST or "size" in cell.failures:
        return is_peer
    return is_peer and cell.figures["size"] < _COMPRESSED * cell.payload_bytes
