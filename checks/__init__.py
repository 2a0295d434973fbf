"""Examination: probes collect facts, and pure checks judge them."""
