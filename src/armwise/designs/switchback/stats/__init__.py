"""The switchback estimators. Each takes many runs at once."""
