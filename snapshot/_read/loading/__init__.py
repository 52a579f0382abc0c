"""Former homes, for the modules that still import from them."""
