import pickle

import tensorflow as tf

from tests.benchmarks.tools.base import Adapter, batch_of, with_pickled_payload, with_unpickled_payload

_SHUFFLE_ROWS = 1000


class TfData(Adapter):
    def write(self, path):
        """From whole tensors, since `from_generator` would cost a call into Python for each row."""
        rows = self.workload.rows()
        columns = batch_of(list(map(with_pickled_payload, rows) if self.nested else rows))
        tensors = {name: tf.constant(column) for name, column in columns.items()}
        tf.data.Dataset.from_tensor_slices(tensors).save(path, compression="SNAPPY")

    def rows(self, path):
        rows = self._open(path).as_numpy_iterator()
        return map(with_unpickled_payload, rows) if self.nested else rows

    def shuffled(self, path):
        batches = self._open(path).shuffle(_SHUFFLE_ROWS, seed=0).batch(self.batch_size).prefetch(tf.data.AUTOTUNE)
        for batch in batches.as_numpy_iterator():
            yield batch | {"x": list(map(pickle.loads, batch["x"]))} if self.nested else batch

    def _open(self, path):
        return tf.data.Dataset.load(path, compression="SNAPPY")
