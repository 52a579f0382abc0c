"""Readers that draw from one position, which is kept in storage."""
