from armwise.metrics import any, count, mean, quantile, ratio, statistic, sum  # noqa: A004

__all__ = ["any", "count", "mean", "quantile", "ratio", "statistic", "sum"]
