"""The write side: sources, workers and engines, and the saves, rewrites and upkeep that use them."""
