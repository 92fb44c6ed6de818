"""The HTTP server: a supervisor that follows the champion, and workers that score."""
