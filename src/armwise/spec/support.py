"""Finding the keys that an experiment sets, and refusing those that would have no effect."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from armwise.errors import ArmwiseError
from armwise.metrics import Metric
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.fields import Section

_AS_WRITTEN = {"phases": "[[phases]]", "split": "[split]", "factors": "[factors]"}


@dataclass(frozen=True)
class StatedKey:
    """A key that differs from its default.

    A pattern names it without the user's name for its metric or event table, as "metrics.cap" or
    "events.*". A kind's own keys match "metrics.KIND", and "metrics:" with its `reduction`.
    """

    path: str  # as in the file: metrics.spend.cap
    names: tuple[str, ...]  # that a pattern may match

    def matches(self, patterns: Collection[str]) -> bool:
        return any(fnmatchcase(name, pattern) for name in self.names for pattern in patterns)


def unsupported(spec: ExperimentSpec, supports: Collection[str]) -> StatedKey | None:
    """The first key that is set and matches none of the patterns."""
    return next((key for key in _stated(spec) if not key.matches(supports)), None)


def _stated(spec: ExperimentSpec) -> Iterator[StatedKey]:
    for title, field in ExperimentSpec.model_fields.items():
        value = getattr(spec, title)
        entries = value.items() if isinstance(value, Mapping) else ()
        if sections := {
            f"{title}.{name}": own for name, own in entries if isinstance(own, Section)
        }:
            for path, section in sections.items():
                yield from _stated_in(section, title, path)
        elif isinstance(value, Section):
            yield from _stated_in(value, title, title)
        elif value != field.default:
            yield StatedKey(_AS_WRITTEN.get(title, title), (title,))


def _stated_in(section: Section, title: str, path: str) -> Iterator[StatedKey]:
    fields = type(section).model_fields
    if isinstance(section, Metric):
        names = (f"{title}.{section.kind}", f"{title}:{section.reduction}")
        yield StatedKey(f"{path}.{section.kind}", names)
        fields = Metric.model_fields
    for key, field in fields.items():
        if getattr(section, key) != field.default:
            yield StatedKey(f"{path}.{key}", (f"{title}.{key}",))


def require_metrics_fit_rows(spec: ExperimentSpec) -> None:
    """Refuse, in a command that reads rows, a metric that would not count what it seems to."""
    unread = set(spec.events) - set(spec.events_in_use)
    for name, metric in spec.metrics.items():
        if metric.missing == "drop" and not metric.columns:
            raise ArmwiseError(
                f'metrics.{name}.missing = "drop" leaves out blank outcomes, but a count or an any '
                "reads no column, so units without rows stay in as zeros. Remove it; to count only "
                "some rows, use where."
            )
        if metric.is_count and unread and not (metric.events or metric.where):
            raise ArmwiseError(
                f"metrics.{name} counts the rows of data.source, while no metric reads one of the "
                'tables under [events]. Give the metric events = "NAME", or remove that table.'
            )
