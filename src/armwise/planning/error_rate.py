"""An A/A check of the plan: how often the default method finds an effect where there is none."""

from scipy.special import bdtr, bdtrc

from armwise.common.checks import bonferroni
from armwise.common.scoring import Options
from armwise.planning.estimators import DEFAULT
from armwise.planning.history import Evidence
from armwise.planning.layout import Layout
from armwise.planning.simulate import scores_of
from armwise.planning.sizing import Solution
from armwise.planning.trials import Trials
from armwise.results.records import Check, status_of
from armwise.spec.experiment import ExperimentSpec
from armwise.text import counted, joined

# A test holds its error rate better the larger it is, so beyond this a smaller one stands in.
_MOST_UNITS = 200_000
_FEWEST_RUNS, _MOST_RUNS = 200, 1_000
_DRAWS, _OVERHEAD = 40_000_000, 50_000  # units drawn in all, and as many as an estimate costs
_MOST_METRICS = 3


def error_rate(
    spec: ExperimentSpec, layout: Layout, evidence: Evidence, solution: Solution
) -> Check | None:
    lead, alpha, units = solution.lead, spec.analysis.alpha, min(solution.units, _MOST_UNITS)
    binding = [name for name in spec.metrics if spec.metrics[name].role != "secondary"]
    names = [name for name in dict.fromkeys([lead.name, *binding]) if name in evidence.observed]
    if not (names := names[:_MOST_METRICS]):
        return None
    runs = round(_DRAWS / (units + _OVERHEAD) / len(names), -2)
    options = Options(
        int(min(max(runs, _FEWEST_RUNS), _MOST_RUNS)), 0.0, [DEFAULT], "constant", lambda _: None
    )
    trials = Trials(layout, lead.comparison, units, spec.seed, alpha)
    scores = [scores_of(spec, name, evidence.observed[name], trials, options)[0] for name in names]
    tests = f"{options.runs:,} A/A tests of {counted(units, 'unit')} from the history"
    if failed := [score.metric for score in scores if score.runs < options.runs / 2]:
        message = (
            f"Most of {tests} gave no result for {joined(failed)}. The test is too small for it."
        )
        return Check("error_rate", "warn", message)
    rates = {score.metric: score.false_positive_rate or 0.0 for score in scores}
    tails = (bdtrc(round(rates[s.metric] * s.runs) - 1, s.runs, alpha) for s in scores)
    p_value = bonferroni(float(min(tails)), len(scores))
    found = joined(f"{rate:.1%} for {name}" for name, rate in rates.items())
    message = f"In {tests}, false positives were {found}"
    lower = (bdtr(round(rates[s.metric] * s.runs), s.runs, alpha) for s in scores)
    too_few = bonferroni(float(min(lower)), len(scores))
    if status_of(p_value) == "pass" and status_of(too_few) != "pass":
        message += (
            f", clearly under {100 * alpha:g}%. The method is safe here but cautious, so it may "
            "have less power than planned. Measure that with armwise simulate --units N."
        )
        return Check("error_rate", "warn", message, too_few)
    if status_of(p_value) == "pass":
        message += f", which fits {100 * alpha:g}%."
    else:
        message += (
            f". The method does not hold its {100 * alpha:g}% here. Split more evenly, cap the "
            "metric or use more units, and compare the methods with armwise simulate."
        )
    return Check("error_rate", status_of(p_value), message, p_value)
