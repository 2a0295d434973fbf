"""Logs: from files as people save them to observations of rules."""
