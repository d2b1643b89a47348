"""A document model, and its terminal, HTML and chart renderers."""
