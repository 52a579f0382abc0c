"""Several datasets mixed by weight."""
