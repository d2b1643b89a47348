"""Learning who should get which arm, and measuring what that is worth."""
