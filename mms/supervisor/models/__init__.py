"""Loaded models, from their admission until their instances are reaped."""
