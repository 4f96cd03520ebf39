"""The public API for the custom metrics of multi-model-server handlers."""
