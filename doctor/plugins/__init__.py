"""pytest and IPython. These run in the user's process, so they import only the standard library:
the diagnosis, with its native libraries, runs in a process of its own."""
