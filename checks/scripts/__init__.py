"""Examining scripts and notebooks by syntax tree. Nothing in them is run."""
