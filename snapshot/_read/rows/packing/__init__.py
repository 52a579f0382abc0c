"""Documents packed into rows of one length."""
