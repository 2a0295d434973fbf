"""The gate: configuration, and the verdict that becomes the exit code."""
