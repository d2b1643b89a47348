from armwise.stats.model_tests import *  # noqa: F403
