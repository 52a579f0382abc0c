"""The `Rows` interface: stored rows, views of them, and packing."""
