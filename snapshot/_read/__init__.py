"""Datasets, loaders and shared readers."""
