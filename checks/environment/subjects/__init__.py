"""The checks, by subject. `examination.CHECKS` lists them in order."""
