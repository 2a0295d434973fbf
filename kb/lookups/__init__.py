"""Lookups: `look_up(values)` adds facts from a table to a match, or rejects it with None."""
