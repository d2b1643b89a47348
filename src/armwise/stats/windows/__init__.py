"""Estimators for units that are a region in a window of time. Each handles many runs at once."""
