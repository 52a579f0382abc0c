"""Looking after a snapshot: status, wait, verify, cancel, finish and clean."""
