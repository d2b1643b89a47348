"""Switchbacks: regions that change arm from one window of time to the next."""
