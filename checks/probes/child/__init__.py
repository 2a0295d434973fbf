"""Code that runs in the examined interpreter: Python 3.6 and its standard library."""
