"""Rows to Arrow and back, chunks and codecs. Nothing here does I/O."""
