"""Experiments on the examined TVM: stages, controls and proofs of rules."""
