"""One file for each check. It has `ORDER`, its place in the output, and `check(case)`."""
