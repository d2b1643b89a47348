"""Factorial designs as arrays of level numbers, and the regression on them."""
