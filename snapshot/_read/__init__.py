"""The read side: which rows there are, in which order they come, and how they are fetched."""
