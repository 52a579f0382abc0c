"""Loaders for PyTorch, and how they fit the frameworks on top of it."""
