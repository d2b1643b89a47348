"""Presentation only: results as people read them."""
