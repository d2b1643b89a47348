"""Transitional."""

from armwise.designs.ab.estimators import RESAMPLING as RESAMPLING
