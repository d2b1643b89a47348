"""Transitional."""

from armwise.reduce.metric_rows import MetricRows as MetricRows
