"""Which row comes at which position, who gets it, and how far a run has come. Nothing here reads a store."""
