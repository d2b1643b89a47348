"""The models that a personalised policy is learned with."""
