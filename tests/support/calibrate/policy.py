"""`armwise policy`: claims that personalising pays, and the learned rule's headline value."""

from functools import partial

from support.calibrate.scoring import Outcome, Study, misses
from support.responders import headline, offers

POLICY = "A personalised rule's value"


def _run(options, rng, has_effect):
    """The arms differ either way, but by the same for everyone unless there is an effect."""
    world = offers(seed=int(rng.integers(2**31)), effects=0.2, moves=0.5 * has_effect, **options)
    result, arms = world.learned()
    if not has_effect:
        return {POLICY: Outcome(result.gains[0].finding == "better")}
    value = headline(result, "personalized")
    return {POLICY: Outcome(misses((value.ci_low, value.ci_high), world.worth(arms)))}


SETTINGS = {
    "Normal; 600 users, 75/25": {"units": 600, "shares": (3, 1)},
    "Spend, 95% zeros; 2,000 users, 80/20": {"units": 2_000, "shares": (4, 1), "noise": "spend"},
}
STUDIES = [Study.of_runs(title, partial(_run, options)) for title, options in SETTINGS.items()]
