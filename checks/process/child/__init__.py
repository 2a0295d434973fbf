"""Code that runs inside the user's own job. It must leave the job as it is."""
