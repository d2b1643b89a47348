# ruff: noqa
from armwise.designs.switchback.data import SwitchbackData as Trial, read_switchback as read_trial  # noqa
