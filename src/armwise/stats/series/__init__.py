"""Daily series with a weekly pattern. An unknown day is NaN."""
