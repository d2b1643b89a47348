"""Factorial experiments: each arm is one level of every factor."""
