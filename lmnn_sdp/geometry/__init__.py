"""Whitened frames, sums over pairs, exact searches, and their compiled kernels."""
