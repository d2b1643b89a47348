"""The kinds of chart, which know nothing about experiments."""
