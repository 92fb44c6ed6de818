"""Logs of clicks alone: sampled negatives to train on, and top-k figures to judge by."""
