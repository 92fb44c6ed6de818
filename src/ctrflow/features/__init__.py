"""Typed rows to the integer arrays that a model reads."""
