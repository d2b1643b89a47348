"""Constructing fractional factorial designs."""
