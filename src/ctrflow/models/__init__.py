"""The model family of the DeepFM paper. Needs only torch and NumPy."""
