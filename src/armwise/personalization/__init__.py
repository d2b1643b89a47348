"""Who should get which policy, and what that is worth."""
