"""The plan of a switchback: its length, and its window, burn-in and balance."""
