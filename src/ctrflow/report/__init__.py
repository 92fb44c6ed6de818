"""The HTML report, and explanations of a model."""
