"""`Queue`: a writer and a shared reader over one snapshot."""
