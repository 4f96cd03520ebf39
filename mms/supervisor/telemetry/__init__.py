"""The metrics and the recent log of the whole server."""
