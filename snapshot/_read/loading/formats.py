from snapshot._read.fetch.formats import as_tensors as as_tensors
