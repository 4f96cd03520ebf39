"""Models of a store load on first use, make room for each other, and follow their source."""
