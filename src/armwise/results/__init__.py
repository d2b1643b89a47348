"""Effects, checks and verdicts: one schema for every design."""
