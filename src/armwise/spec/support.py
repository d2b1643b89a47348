"""The keys that a design, or a summary, cannot honour. Every other key takes effect somewhere."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from armwise.errors import ArmwiseError

if TYPE_CHECKING:
    from armwise.spec.experiment import ExperimentSpec

# On loading the file; in a command that reads rows, which leaves `assign` working; on a summary.
Stage = Literal["load", "rows", "summary"]
_AB, _SWITCHBACK, _FACTORIAL = "ab", "switchback", "factorial"
_ALL = (_AB, _SWITCHBACK, _FACTORIAL)


@dataclass(frozen=True)
class Refusal:
    keys: str  # apart by spaces; * is any metric, event table or key
    designs: tuple[str, ...]
    stage: Stage
    cause: str  # with the remedy; {key} is the key that is set
    when: Callable[["ExperimentSpec", Any], object] = lambda spec, section: True


def _pools_regions(spec: "ExperimentSpec", settings: Any) -> bool:
    return len(settings.regions) > 1 and not (spec.data.region or settings.together)


def _forgets_events(spec: "ExperimentSpec", metric: Any) -> bool:
    unread = set(spec.events) - {other.events for other in spec.metrics.values()}
    return bool(unread) and not (metric.events or metric.where)


_ROW_KEYS = "count any ratio quantile statistic events where cap covariates predictors missing"
REFUSALS = (
    Refusal(
        "data.region switchback.*",
        (_AB, _FACTORIAL),
        "load",
        'data.region and [switchback] need design = "switchback". '
        "To randomise whole regions once, name their column as data.unit.",
    ),
    Refusal(
        "data.unit",
        (_SWITCHBACK,),
        "load",
        "data.unit does not apply to a switchback, whose unit is a region in a window. "
        "Remove it, and set data.region and data.time.",
    ),
    Refusal(
        "data.segments",
        (_SWITCHBACK,),
        "load",
        "data.segments do not apply to a switchback, whose units hold rows of every segment. Give "
        "a metric a where filter for each segment instead, or choose one with data.where.",
    ),
    Refusal(
        "data.summary",
        _ALL,
        "load",
        "data.summary stands in for data.source in an A/B test. Keep one.",
        lambda spec, data: spec.design != _AB or data.source,
    ),
    Refusal(
        "split",
        (_FACTORIAL,),
        "load",
        "[split] does not apply to a factorial design. Remove it; to choose the shares, "
        "set factorial.control_share, or edit the arms table.",
    ),
    Refusal("bootstrap.*", (_SWITCHBACK, _FACTORIAL), "load", '[bootstrap] needs design = "ab".'),
    Refusal("phases", (_SWITCHBACK, _FACTORIAL), "load", '[[phases]] need design = "ab".'),
    Refusal(
        "assignment.*",
        (_SWITCHBACK,),
        "load",
        "[assignment] does not apply to a switchback, which schedules every region. Remove it.",
    ),
    Refusal(
        "metrics.*.quantile metrics.*.statistic",
        (_FACTORIAL,),
        "load",
        "{section} is a quantile or a statistic, whose effects do not add up over factors. In a "
        "factorial experiment use a mean, sum, count, any or ratio.",
    ),
    Refusal(
        "switchback.regions",
        (_SWITCHBACK,),
        "rows",
        "switchback.regions lists several regions, but without data.region all rows would count "
        'as one region\'s. Under [data], set region = "..." to their column.',
        _pools_regions,
    ),
    Refusal(
        "factorial.features personalization.*",
        (_SWITCHBACK,),
        "rows",
        "{key} does not apply to a switchback, which has no units to tell apart. Remove it; to "
        "adjust for a column, list it in a metric's covariates.",
    ),
    Refusal(
        "metrics.*.missing",
        _ALL,
        "rows",
        '{key} = "drop" leaves out blank outcomes, but a count or an any reads no column, so '
        "units without rows stay in as zeros. Remove it; to count only some rows, use where.",
        lambda spec, metric: metric.missing == "drop" and not metric.columns,
    ),
    Refusal(
        "metrics.*.of",
        _ALL,
        "load",
        "{key} names the columns of your own statistic, but the metric has none. Remove it.",
        lambda spec, metric: not metric.statistic,
    ),
    Refusal(
        "metrics.*.count",
        (_AB, _FACTORIAL),
        "rows",
        "{section} counts the rows of data.source, while no metric reads one of the tables under "
        '[events]. Give the metric events = "NAME", or remove that table.',
        _forgets_events,
    ),
    Refusal(
        " ".join(f"metrics.*.{key}" for key in _ROW_KEYS.split())
        + " data.strata data.segments phases analysis.as_of",
        (_AB,),
        "summary",
        "{key} needs rows, but the experiment has only a summary. Remove it, and give each "
        'metric as mean = "its name in the summary".',
    ),
)


def refused(spec: "ExperimentSpec", stage: Stage) -> str | None:
    """Why a key that is set cannot be honoured at this stage, if there is one."""
    stated = list(_stated(spec, ""))
    for rule in REFUSALS:
        if rule.stage != stage or spec.design not in rule.designs:
            continue
        for key, section in stated:
            is_named = any(fnmatchcase(key, pattern) for pattern in rule.keys.split())
            if is_named and rule.when(spec, section):
                shown = "[[phases]]" if key == "phases" else key
                return rule.cause.format(key=shown, section=key.rpartition(".")[0])
    return None


def require_supported(spec: "ExperimentSpec", stage: Stage) -> None:
    if cause := refused(spec, stage):
        raise ArmwiseError(cause)


def _stated(section: BaseModel, prefix: str) -> Iterator[tuple[str, BaseModel]]:
    """Each key that differs from its default, and the section that holds it."""
    for name, field in type(section).model_fields.items():
        key, value = prefix + name, getattr(section, name)
        if isinstance(value, BaseModel) and not prefix:
            yield from _stated(value, f"{key}.")
        elif key in ("metrics", "events") and isinstance(value, Mapping):
            for title, own in value.items():
                yield from _stated(own, f"{key}.{title}.")
        elif value != field.default:
            yield key, section
