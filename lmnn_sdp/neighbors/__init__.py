"""Exact searches for targets and impostors. Private."""
