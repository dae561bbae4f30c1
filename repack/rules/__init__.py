"""Decisions, as pure functions: no files, network, clock or environment."""
