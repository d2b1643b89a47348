"""`armwise policy`: claims that personalising pays, and the learned rule's headline value."""

from support.calibrate.scoring import Outcome, Study, misses
from support.responders import headline, offers

POLICY = "A personalised rule's value"


def _run(rng, has_effect):
    """The arms differ either way, but by the same for everyone unless there is an effect."""
    world = offers(600, int(rng.integers(2**31)), 0.2, moves=0.5 * has_effect, shares=(3, 1))
    result, arms = world.learned()
    if not has_effect:
        return {POLICY: Outcome(result.gains[0].finding == "better")}
    value = headline(result, "personalized")
    return {POLICY: Outcome(misses((value.ci_low, value.ci_high), world.worth(arms)))}


STUDIES = [Study.of_runs("Normal; 600 users, 75/25", _run)]
