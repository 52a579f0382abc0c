"""The create primitive for each store, and retries."""
