"""The checks of a script, by subject. `examination.CHECKS` lists them."""
