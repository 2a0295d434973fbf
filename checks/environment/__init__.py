"""Pure checks: they judge a snapshot, and never touch the machine."""
