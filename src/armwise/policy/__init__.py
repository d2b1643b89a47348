"""Personalisation: learning who should get which policy."""
