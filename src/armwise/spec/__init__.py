"""The experiment, validated and frozen."""
