"""The plan of a switchback in the terminal."""

from rich.padding import Padding
from rich.text import Text

from armwise.report import plan as any_plan
from armwise.report.terminal import Parts, figures_table, indented, remarks, text
from armwise.results.figures import amount
from armwise.results.switchback_plan import CandidateDesign, SwitchbackSizing
from armwise.text import joined


def parts(plan: SwitchbackSizing) -> Parts:
    title, answer, *rest = any_plan.parts(plan)
    yield from (title, answer)
    yield from _ranges(plan)
    yield from (Text(), text(plan.advice), Text())
    yield indented(text("[switchback]"))
    for line in plan.settings:
        differs = line.split()[0] in plan.differences
        yield indented(Text.assemble(line, ("  # differs from the file" * differs, "dim")))
    if plan.designs:
        yield from (Text(), text(f"Designs for {plan.design_metric} in {plan.days} days", "bold"))
        yield from _scenarios(plan) if plan.carryover is None else _search(plan)
    yield from rest


def _ranges(plan: SwitchbackSizing) -> Parts:
    spans = []
    if plan.detectable_range:
        low, high = (amount(x, abs(x) / 10, "+") for x in plan.detectable_range)
        spans.append(f"the detectable effect from {low} to {high}")
    if plan.power_range:
        low, high = (f"{min(power, 0.99):.0%}" for power in plan.power_range)
        spans += [f"the power from {low} to {high}"] * (low != high)
    if spans:
        yield text(f"Noise shifts from week to week: in {plan.days} days, expect {joined(spans)}.")


def best_by_window(plan: SwitchbackSizing) -> dict[str, CandidateDesign]:
    """The planned design stands for its own window."""

    def rank(design: CandidateDesign) -> tuple[bool, float]:
        own = design.own_window
        return not design.planned, own.total_error if own else design.std_error

    best: dict[str, CandidateDesign] = {}
    for design in sorted(plan.designs, key=rank):
        best.setdefault(design.window, design)
    return best


def _search(plan: SwitchbackSizing) -> Parts:
    """Each window's best, with the planned design and the file's."""
    best = best_by_window(plan)
    shown = [one for one in plan.designs if one.in_file or best[one.window] is one]
    precision = min(one.std_error for one in shown) / 10

    def figures(one: CandidateDesign) -> list[str]:
        own, total = one.own_window, one.with_carryover
        return [
            _share(own.recovered) if own else "-",
            amount(one.std_error, precision),
            *(amount(x.total_error, precision) if x else "-" for x in (own, total)),
        ]

    titles = ["Recovers", "Std.\nerror", "With\nbias", "Carryover\nadded"]
    yield _table(plan, shown, titles, [figures(one) for one in shown])
    yield from remarks(
        [
            f"Each window's best of {len(plan.designs)} designs. With bias: the error from bias "
            "and noise together. Carryover added: the same, for the estimate that includes the "
            "next window."
        ]
    )


def _scenarios(plan: SwitchbackSizing) -> Parts:
    precision = min(one.std_error for one in plan.designs) / 10
    titles = ["Std.\nerror", *(f"{one.carryover}\nlate" for one in plan.designs[0].scenarios)]
    rows = [
        [amount(one.std_error, precision), *(_share(each.recovered) for each in one.scenarios)]
        for one in plan.designs
    ]
    yield _table(plan, list(plan.designs), titles, rows)
    yield from remarks(
        [
            f"Late: the share of an effect that is recovered if {plan.carryover_share:.0%} of it "
            "arrives that late."
        ]
    )


def _table(
    plan: SwitchbackSizing, designs: list[CandidateDesign], titles: list[str], rows: list[list[str]]
) -> Padding:
    def label(one: CandidateDesign) -> str:
        marks = ["plan"] * (one.planned and plan.carryover is not None) + ["file"] * one.in_file
        return f"{one.window} ({', '.join(marks)})" if marks else one.window

    table = [
        [label(one), one.burn_in, one.balance, *row] for one, row in zip(designs, rows, strict=True)
    ]
    titles = ["Window", "Burn-in", "Balance", *titles]
    if any(one.power is not None for one in designs):
        titles.append("Days\nneeded")
        for one, row in zip(designs, table, strict=True):
            row.append(str(one.days or ">364"))
    return figures_table(titles, table)


def _share(recovered: float) -> str:
    return f"{recovered:.0%}"
