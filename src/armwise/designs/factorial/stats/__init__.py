"""The factorial model and its tests, as functions of arrays."""
