"""Units of size."""

MIB = 2**20
