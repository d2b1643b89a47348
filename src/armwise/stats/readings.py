from armwise.stats.split_normal import *  # noqa: F403
from armwise.stats.split_normal import SplitNormal as Reading  # noqa: F401
