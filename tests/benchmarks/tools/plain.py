import os

from tests.benchmarks.tools.base import Adapter


class PlainWrite(Adapter):
    """What the disk allows: the payloads end to end in one file, synced once."""

    def write(self, path):
        with open(f"{path}/payloads", "wb") as file:
            file.writelines(row["x"] for row in self.workload.rows())
            file.flush()
            os.fsync(file.fileno())
