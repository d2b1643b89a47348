"""Drafting an experiment file from a table."""
