"""Reducing rows to units, windows and events, and those to Moments."""
