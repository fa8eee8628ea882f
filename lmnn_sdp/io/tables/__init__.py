"""Users' tables for the command line: files in, features and labels out, and back."""
