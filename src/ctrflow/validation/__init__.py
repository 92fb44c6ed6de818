"""Profiles of raw files, and the checks that judge them."""
