"""An A/A check of the plan: how often the default method finds an effect where there is none."""

from armwise.common.effects import DEFAULT
from armwise.common.scoring import Options
from armwise.planning.error_check import FEWEST_RUNS, MOST_METRICS, MOST_RUNS, error_check
from armwise.planning.history import Evidence
from armwise.planning.layout import Layout
from armwise.planning.simulate import scores_of
from armwise.planning.sizing import Solution
from armwise.planning.trials import Trials
from armwise.results.records import Check
from armwise.spec.experiment import ExperimentSpec
from armwise.text import counted

# A test holds its error rate better the larger it is, so beyond this a smaller one stands in.
_MOST_UNITS = 200_000
_DRAWS, _OVERHEAD = 40_000_000, 50_000  # units drawn in all, and as many as an estimate costs


def error_rate(
    spec: ExperimentSpec, layout: Layout, evidence: Evidence, solution: Solution
) -> Check | None:
    lead, alpha, units = solution.lead, spec.analysis.alpha, min(solution.units, _MOST_UNITS)
    binding = [name for name in spec.metrics if spec.metrics[name].role != "secondary"]
    names = [name for name in dict.fromkeys([lead.name, *binding]) if name in evidence.observed]
    if not (names := names[:MOST_METRICS]):
        return None
    runs = round(_DRAWS / (units + _OVERHEAD) / len(names), -2)
    options = Options(
        int(min(max(runs, FEWEST_RUNS), MOST_RUNS)), 0.0, [DEFAULT], "constant", lambda _: None
    )
    trials = Trials(layout, lead.comparison, units, spec.seed, alpha)
    scores = [scores_of(spec, name, evidence.observed[name], trials, options)[0] for name in names]
    counts = {s.metric: (round((s.false_positive_rate or 0) * s.runs), s.runs) for s in scores}
    return error_check(counts, options.runs, alpha, counted(units, "unit"), "use more units")
