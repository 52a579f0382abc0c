"""`compact` and `delete`: new versions that write some chunks anew."""
