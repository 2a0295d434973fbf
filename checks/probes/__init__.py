"""Probes collect facts about an environment into a snapshot. They judge nothing."""
