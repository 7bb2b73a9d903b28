"""Errors, checks of arguments, and threading that survives an interrupt."""
