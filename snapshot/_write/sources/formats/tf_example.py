"""TFRecord files of `tf.train.Example`. They store no shapes, so every feature is a 1-D array or a list of bytes."""

from typing import Any

import numpy as np

from snapshot._write.sources.formats import tf_protos
from snapshot._write.sources.formats.tf_records import RecordReader

_Example = tf_protos.message("Example")
_unknown_fields = tf_protos.protobuf("unknown_fields").UnknownFieldSet


class ExampleReader(RecordReader):
    usual_item_bytes = 16 << 10

    def row(self, records: list[bytes]) -> dict[str, Any]:
        example = _Example.FromString(records[0])
        if example.HasField("feature_lists") or len(_unknown_fields(example)) or len(_unknown_fields(example.features)):
            raise ValueError("is not a tf.train.Example. SequenceExample and other messages cannot be read")
        features = {pair.key: pair.value for pair in example.features.feature}
        if not all(isinstance(key, str) for key in features):  # protobuf gives bytes instead of raising
            raise ValueError("has a feature whose name is not UTF-8")
        return {key: _values(features[key]) for key in sorted(features)}  # their stored order is arbitrary


def _values(feature: Any) -> Any:
    if feature.HasField("int64_list"):
        return np.array(feature.int64_list.value, np.int64)
    if feature.HasField("float_list"):
        return np.array(feature.float_list.value, np.float32)
    return list(feature.bytes_list.value) if feature.HasField("bytes_list") else None
