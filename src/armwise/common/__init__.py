"""The steps that all designs share."""
