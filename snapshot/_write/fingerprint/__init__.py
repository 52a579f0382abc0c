"""Digests of data and code that are the same in every process."""
