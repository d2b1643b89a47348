"""An experiment's settings, to build a changed one from."""

import armwise


def settings_of(experiment):
    return experiment._stated.spec.model_dump(exclude_defaults=True)


def changed(experiment, **sections):
    return armwise.Experiment(**settings_of(experiment) | sections)
