"""What a plan's A/A runs say about the default method."""

from collections.abc import Mapping

from scipy.special import bdtr, bdtrc

from armwise.results.analysis import Check, status_of
from armwise.text import joined
from armwise.workflows.checks import bonferroni

MOST_METRICS = 3
FEWEST_RUNS, MOST_RUNS = 200, 1_000


def error_check(
    counts: Mapping[str, tuple[int, int]], runs: int, alpha: float, size: str, remedy: str
) -> Check:
    """`counts` holds each metric's false positives, and its runs that gave a result."""
    tests = f"{runs:,} A/A tests of {size} from the history"
    if failed := [name for name, (_, done) in counts.items() if 2 * done < runs]:
        message = f"Most of {tests} gave no result for {joined(failed)}. The test has too few "
        return Check("error_rate", "warn", f"{message}units for it: {remedy}.")
    tails = [(bdtrc(wrong - 1, n, alpha), bdtr(wrong, n, alpha)) for wrong, n in counts.values()]
    too_many, too_few = (bonferroni(float(min(own)), len(own)) for own in zip(*tails, strict=True))
    rates = joined(f"{wrong / done:.1%} for {name}" for name, (wrong, done) in counts.items())
    message, level = f"In {tests}, false positives were {rates}", f"{100 * alpha:g}%"
    if status_of(too_many) != "pass":
        message += (
            f". The method does not hold its {level} here. Split more evenly, cap the "
            f"metric or {remedy}, and compare the methods with armwise simulate."
        )
        return Check("error_rate", status_of(too_many), message, too_many)
    if status_of(too_few) != "pass":
        message += (
            f", clearly under {level}. The method is safe here but cautious, so it may "
            "have less power than planned. Measure that with armwise simulate."
        )
        return Check("error_rate", "warn", message, too_few)
    return Check("error_rate", "pass", f"{message}, which fits {level}.", too_many)
