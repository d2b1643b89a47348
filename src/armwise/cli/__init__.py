"""The armwise command."""
