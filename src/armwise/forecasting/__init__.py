"""Daily traffic and metrics over the coming days."""
