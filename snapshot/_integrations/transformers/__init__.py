"""Loaders and batches for transformers."""
