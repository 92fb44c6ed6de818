"""What the stages share: running one, its inputs, its engine, and versioning."""
