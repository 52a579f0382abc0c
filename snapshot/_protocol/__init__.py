"""Logs, claims and the manifest. The store and its clock are passed in; nothing here starts a thread."""
