"""Engines start workers and replace the dead. They schedule nothing."""
