"""A learned policy in the terminal."""

from rich.text import Text

from armwise.report.analysis import FINDINGS, checks_table, heading
from armwise.report.terminal import STYLES, Parts, figures_table, footnotes, remarks, text
from armwise.results.factorial import policy_name
from armwise.results.figures import amount, amount_or_dash, level
from armwise.results.personalization import ModelLoss, Personalized, RuleGain, RuleValue
from armwise.text import counted

_MOST_POLICIES = 12
_FINDINGS = FINDINGS | {"constant": "same"}
_METHODS = {"erupt": "ERUPT", "mean_prediction": "Predicted"}


def parts(result: Personalized) -> Parts:
    size = f"{counted(result.units, 'unit')}, {counted(len(result.features), 'feature')}"
    yield text(f"{result.name}: personalising for {result.metric}, {size}", "bold")
    levels = {one.policy: policy_name(one.levels) for one in result.policies if len(one.levels) > 1}
    for rule, name in (("baseline", result.baseline), ("best_single", result.best_single)):
        yield text(f"{rule}: {name} ({levels[name]})" if name in levels else f"{rule}: {name}")
    yield Text()
    yield text(result.verdict, f"bold {STYLES[result.decision]}")
    for metric in dict.fromkeys(value.metric for value in result.values):
        yield Text()
        yield from _metric(result, metric)
    yield Text()
    yield from _rule(result)
    yield Text()
    yield text("Models", "bold")
    yield figures_table(["Model", "Loss against none", ""], list(map(_model, result.models)))
    yield from checks_table(result.checks)
    legend = "Values and gains are doubly robust, from units that took no part in the choice."
    yield from footnotes([legend, *result.notes])


def _metric(result: Personalized, metric: str) -> Parts:
    values = [value for value in result.values if value.metric == metric]
    gains = [gain for gain in result.gains if gain.metric == metric]
    yield heading(gains[0])
    headlines = [value for value in values if value.headline]
    if any(value.value is not None for value in values):
        precision = min(filter(None, map(_precision, headlines)), default=0.0)
        interval = f"{level(result.alpha)} interval"
        others = dict.fromkeys(_METHODS[value.method] for value in values if not value.headline)
        rows = [
            [
                _label(own.rule, own),
                amount_or_dash(own.value, precision),
                _interval(own, precision),
                *(
                    amount_or_dash(v.value, precision)
                    for v in values
                    if v.rule == own.rule and v != own
                ),
            ]
            for own in headlines
        ]
        yield figures_table(["Rule", "Value", interval, *others], rows)
        yield figures_table(["Gain", "Change", interval, "Result"], list(map(_gain, gains)))
    missing = [value.note for value in values if value.value is None]
    notes = [*missing, *(gain.note for gain in gains if gain.estimate is None)]
    if any(value.leans_on_model for value in headlines):
        notes.append("* Leans on the factorial model, for policies that were not launched.")
    yield from remarks(dict.fromkeys(filter(None, notes)))


def _gain(gain: RuleGain) -> list[str | Text]:
    return [
        _label(f"{gain.rule} - {gain.against}", gain),
        amount_or_dash(gain.estimate, _precision(gain), "+"),
        _interval(gain, _precision(gain), "+"),
        Text(_FINDINGS.get(gain.finding, gain.finding), STYLES[gain.finding]),
    ]


def rule_heading(result: Personalized) -> str:
    is_used = result.recommended == "personalized" or not result.segments
    return "The rule" if is_used else "The learned rule, which is not recommended"


def _rule(result: Personalized) -> Parts:
    yield text(rule_heading(result), "bold")
    named = {result.baseline, result.best_single, *(item.policy for item in result.segments)}
    ranked = sorted(result.policies, key=lambda policy: -policy.share)
    rows = [
        [
            f"{own.policy} ({', '.join(own.levels.values())})"
            if own.launched and own.levels
            else own.policy + " *" * (not own.launched),
            f"{own.share:.1%}",
        ]
        for rank, own in enumerate(ranked)
        if rank < _MOST_POLICIES or own.policy in named
    ]
    yield figures_table(["Policy", "Units"], rows)
    if result.segments:
        rows = [
            [
                f"{' and '.join(own.conditions) or 'everyone'}: {own.policy}",
                f"{own.share:.0%}",
                f"{own.agreement:.0%}",
            ]
            for own in result.segments
        ]
        yield figures_table(["Roughly", "Units", "Agreement"], rows)


def _model(model: ModelLoss) -> list[str]:
    name = model.model + (f", penalty {model.penalty:g}" if model.penalty else "")
    name += f", K = {model.neighbors:,}" if model.neighbors else ""
    return [name, amount(model.loss, abs(model.loss) / 10, "+"), "chosen" * model.chosen]


def _label(name: str, own: RuleValue | RuleGain) -> str:
    return f"{name} *" if own.leans_on_model else name


def _precision(own: RuleValue | RuleGain) -> float:
    return 0.0 if own.ci_low is None or own.ci_high is None else (own.ci_high - own.ci_low) / 2


def _interval(own: RuleValue | RuleGain, precision: float, sign: str = "") -> str:
    ends = (amount_or_dash(end, precision, sign) for end in (own.ci_low, own.ci_high))
    return "-" if own.ci_low is None else " to ".join(ends)
