"""Statistics as pure functions of summaries: arrays in, frozen records out."""
