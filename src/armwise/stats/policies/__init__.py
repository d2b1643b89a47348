"""What a factorial experiment says of its factors and policies."""
