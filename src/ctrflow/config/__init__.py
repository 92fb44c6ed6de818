"""Settings, and where a project keeps its files."""
