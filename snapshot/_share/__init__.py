"""Queues, and readers that draw from one position which is kept in storage."""
