"""Start a project, and bring an older one up to date."""
