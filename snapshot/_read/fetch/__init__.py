"""Checked reads of blocks, their caches, and buffers that gather rows from them. Nothing here knows an order."""
