"""One module for each command. Each exposes `command`, or `app` if it has subcommands."""
