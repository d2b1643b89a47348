"""Before launch: sizes, durations and simulations on history."""
