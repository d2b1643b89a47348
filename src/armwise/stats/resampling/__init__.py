"""The Poisson bootstrap. A block is what gets a weight: a unit, or a bucket of units."""
