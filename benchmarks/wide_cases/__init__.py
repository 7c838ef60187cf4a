"""The cases of wide.py: a module for each group."""
