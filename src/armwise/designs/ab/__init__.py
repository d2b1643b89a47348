"""A/B tests: units randomised to any number of arms."""
