"""Checks of an environment. Each is a pure function of a snapshot."""
