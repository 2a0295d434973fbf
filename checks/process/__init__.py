"""Child processes: which interpreter is examined, and the one runner that starts it."""
