"""Saved models, SDPA files, and users' tables."""
