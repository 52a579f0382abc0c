"""Looking after a snapshot: its status, history and tags, and removing what it no longer needs."""
