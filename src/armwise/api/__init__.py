"""The objects that users hold: an experiment, its metrics and its results."""
