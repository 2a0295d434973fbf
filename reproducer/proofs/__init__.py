"""Proofs: a rule's mistake and its fix, run on the examined TVM."""
