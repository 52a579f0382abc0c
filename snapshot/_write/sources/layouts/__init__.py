"""What the names and the index files of a folder say about the data in it."""
