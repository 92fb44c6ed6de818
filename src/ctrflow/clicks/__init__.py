"""Labels from a second log: join clicks to impressions by key, within a window."""
