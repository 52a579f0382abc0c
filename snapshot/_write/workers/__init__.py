"""The worker loop and the Writer: items in, committed chunks out."""
