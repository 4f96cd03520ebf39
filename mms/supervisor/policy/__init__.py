"""Decisions, as pure functions of a snapshot and the clock."""
