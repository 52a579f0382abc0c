"""From rows and an order to batches: the driver, `map`, epochs and their states."""
