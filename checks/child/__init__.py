"""The library for all code that runs in the examined interpreter: Python 3.6, no packages."""
