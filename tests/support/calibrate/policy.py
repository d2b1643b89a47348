"""`armwise policy`: claims that personalising pays, and the learned rule's headline value."""

from functools import partial

from support.calibrate.scoring import Outcome, Study, misses
from support.responders import headline, offers

POLICY = "A personalised rule's value"


def _run(units, noise, moves, rng, has_effect):
    """The arms differ either way, but by the same for everyone unless there is an effect."""
    world = offers(units, int(rng.integers(2**31)), 0.2, moves * has_effect, (3, 1), noise)
    result, arms = world.learned()
    if not has_effect:
        return {POLICY: Outcome(result.gains[0].finding == "better")}
    value = headline(result, "personalized")
    return {POLICY: Outcome(misses((value.ci_low, value.ci_high), world.worth(arms)))}


STUDIES = [
    Study.of_runs("Normal; 600 users, 75/25", partial(_run, 600, "normal", 0.5)),
    Study.of_runs("Spend, 95% zeros; 2,000 users, 75/25", partial(_run, 2_000, "spend", 1.0)),
]
