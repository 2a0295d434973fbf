"""One module for each mistake. Its `find(context)` yields observations, and none when unsure."""
