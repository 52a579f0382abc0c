"""The figures of one machine, kept as JSON, so that a section can be run again by itself."""

import dataclasses
import json
from dataclasses import dataclass, field

from tests.benchmarks.cells import Cell
from tests.benchmarks.run import Outcome, Target


@dataclass
class Results:
    machine: str
    scale: float
    cells: list = field(default_factory=list)
    outcomes: dict = field(default_factory=dict)  # by section

    @classmethod
    def read(cls, file):
        stored = json.loads(file.read_text())
        outcomes = {
            name: [Outcome(**each | {"target": Target(**each["target"])}) for each in section]
            for name, section in stored["outcomes"].items()
        }
        return cls(stored["machine"], stored["scale"], [Cell(**cell) for cell in stored["cells"]], outcomes)

    def write(self, file):
        file.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    def replace_cells(self, cells):
        """A workload's cells go together, since a ratio means something only within one run."""
        measured = {cell.workload for cell in cells}
        self.cells = [cell for cell in self.cells if cell.workload not in measured] + cells

    def has_failures(self):
        outcomes = (each for section in self.outcomes.values() for each in section)
        return any(cell.failures for cell in self.cells) or any(each.verdict == "failed" for each in outcomes)
