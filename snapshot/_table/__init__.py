"""One stored version of a snapshot: its chunks, checked reads of their blocks, and waiting for more."""
