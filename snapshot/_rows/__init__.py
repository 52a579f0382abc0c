"""The `Rows` interface, the rows of a stored version, and buffers of rows that have been read."""
