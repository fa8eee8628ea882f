"""One file an algorithm. Private: choose one with ``solver=``."""
