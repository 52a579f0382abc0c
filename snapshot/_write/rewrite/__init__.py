"""`compact`, `delete` and `upsert`: new versions that write some chunks anew."""
