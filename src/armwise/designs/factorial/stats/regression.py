from armwise.stats.term_regression import *  # noqa: F403
