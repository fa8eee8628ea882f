"""The one search for settings: what is held out, how it is scored, and where to look next."""
