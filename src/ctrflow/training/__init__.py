"""The training loop. It takes arrays and plain settings."""
