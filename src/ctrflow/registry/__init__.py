"""Immutable versions, the contest between them, and their way into Git and DVC."""
