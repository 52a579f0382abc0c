"""Rows made of other rows. Each file is one kind of view."""
