"""Train many models and ship none."""
