"""Experiments on the user's own model: which node fails, and which remedy works."""
