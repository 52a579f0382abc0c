"""What a tool must do to be measured, and the glue that several share."""

import itertools
import pickle

import numpy as np


class Adapter:
    """Has `write(path)`, and may have `rows(path)`, which gives dicts, and `shuffled(path)`, which gives batches."""

    rows = shuffled = None

    def __init__(self, workload):
        self.workload, self.batch_size = workload, workload.batch_size
        self.nested = workload.name == "nested"

    def shuffled_numbers(self):
        """The row numbers of each batch, for tools that are asked for rows by number."""
        order = np.random.default_rng(0).permutation(self.workload.count)
        return np.split(order, range(self.batch_size, len(order), self.batch_size))


def groups_of(items, size):
    items = itertools.chain(items)
    return iter(lambda: list(itertools.islice(items, size)), [])


def batch_of(rows):
    ids, labels, values = ([row[name] for row in rows] for name in ("id", "label", "x"))
    stacks = isinstance(values[0], np.ndarray)
    return {"id": np.array(ids), "label": np.array(labels), "x": np.stack(values) if stacks else values}


def with_pickled_payload(row):
    """For tools whose rows must all have one structure, which chats of different lengths do not."""
    return row | {"x": pickle.dumps(row["x"])}


def with_unpickled_payload(row):
    return row | {"x": pickle.loads(row["x"])}
