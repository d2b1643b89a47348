"""Sample size, duration, power and the minimum detectable effect."""
