from armwise.stats.contrasts import *  # noqa: F403
