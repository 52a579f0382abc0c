"""`Dataset.to_huggingface`."""

from typing import Any

import pyarrow as pa
from xxhash import xxh3_64

from snapshot._integrations.export.features import HubFormat
from snapshot._integrations.export.survey import survey_of
from snapshot._integrations.frames import import_library
from snapshot._read.dataset import Dataset, batches_of


def as_huggingface(dataset: Dataset) -> Any:
    datasets = import_library("datasets", "to_huggingface")
    hub = HubFormat(survey_of(dataset))
    batches = list(map(hub.batch, batches_of(dataset)))
    hasher = xxh3_64(hub.schema.serialize())  # that library would copy the whole table to take its fingerprint
    for batch in batches:
        hasher.update(batch.serialize())
    # On its way through Arrow's C interface, a field that names one of that library's types gets the type.
    table = pa.RecordBatchReader.from_stream(pa.Table.from_batches(batches, hub.schema)).read_all()
    return datasets.Dataset(table, fingerprint=hasher.hexdigest())
