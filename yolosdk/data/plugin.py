"""The built-in dataset readers."""
