"""Factorial policy experiments: many policies learned from a few launched arms."""
