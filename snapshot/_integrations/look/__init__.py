"""What a dataset holds: its figures, as text and as a page."""
