"""The fields of TensorFlow's protocol buffers that we read, declared here so that TensorFlow is not needed."""

import functools
from typing import Any

from snapshot._arguments import import_extra

PURPOSE = "Reading TensorFlow's files"

# "number name type", with * for a repeated field. A map is a repeated pair, which is how it is stored.
_MESSAGES = {
    "Example": "1 features Features, 2 feature_lists bytes",
    "Features": "1 feature *NamedFeature",
    "NamedFeature": "1 key string, 2 value Feature",
    "Feature": "1 bytes_list BytesList, 2 float_list FloatList, 3 int64_list Int64List",
    "BytesList": "1 value *bytes",
    "FloatList": "1 value *float",
    "Int64List": "1 value *int64",
    "Shape": "2 dim *Dimension",
    "Dimension": "1 size int64",
    "Tensor": (
        "1 dtype int32, 2 shape Shape, 4 content bytes, 5 floats *float, 6 doubles *double, 7 ints *int32, "
        "8 strings *bytes, 9 complex64s *float, 10 int64s *int64, 11 bools *bool, 12 complex128s *double, "
        "13 halves *int32, 16 uint32s *uint32, 17 uint64s *uint64"
    ),
    "Variant": "1 type_name string, 3 tensors *Tensor",
    "Structure": "1 none bytes, 33 dense bytes, 34 other TypeSpec, 51 list Values, 52 tuple Values, 53 dict Pairs, "
    "54 named_tuple NamedTuple, 35 bounded bytes",
    "TypeSpec": "1 kind int32, 3 name string",
    "Values": "1 values *Structure",
    "Pairs": "1 pairs *Pair",
    "NamedTuple": "2 pairs *Pair",
    "Pair": "1 key string, 2 value Structure",
    "DistributedMetadata": "1 element_spec bytes, 2 compression string",
    "SavedMetadata": "2 run_id string, 4 version int64, 6 num_elements int64, 1000 finalized bool",
}


def protobuf(module: str) -> Any:
    return import_extra(f"google.protobuf.{module}", "tfrecord", PURPOSE)


@functools.cache
def message(name: str) -> Any:
    """The class of a message."""
    return protobuf("message_factory").GetMessageClass(_pool().FindMessageTypeByName(f"snapshot.{name}"))


@functools.cache
def _pool() -> Any:
    descriptors = protobuf("descriptor_pb2")
    kinds = descriptors.FieldDescriptorProto
    file = descriptors.FileDescriptorProto(name="snapshot.proto", package="snapshot", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message_name)
        for number, name, type_ in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if type_.startswith("*") else kinds.LABEL_OPTIONAL
            field = declared.field.add(name=name, number=int(number), label=label)
            type_ = type_.removeprefix("*")
            if type_ in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".snapshot.{type_}"
            else:
                field.type = getattr(kinds, f"TYPE_{type_.upper()}")
    pool = protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    return pool
