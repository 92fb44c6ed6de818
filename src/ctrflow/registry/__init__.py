"""Immutable bundles, and the pointer to the champion."""
