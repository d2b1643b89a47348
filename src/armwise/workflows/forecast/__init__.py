"""Forecasting traffic and metrics, and projecting a running test."""
