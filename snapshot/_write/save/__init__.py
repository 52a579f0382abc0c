"""`save`, `distributed_save` and `Job`."""
