"""What a proof asks of the examined interpreter."""
