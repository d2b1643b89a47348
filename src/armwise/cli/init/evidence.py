"""Whether columns behave as randomised ones do, judged on the sample."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from armwise.cli.init.survey import Profile
from armwise.stats.balance import goodness_of_fit, independence
from armwise.stats.moments import Indices, Mask
from armwise.text import folded, loose, spelling

_UNLIKE_CHANCE = 1e-4
# Cramér's V squared. Rows of one unit are not independent, so a small p-value alone says little.
_WEAKEST_LINK = 0.03**2
_BINS = 8


def determines(first: Profile, second: Profile) -> bool:
    """Whether each value of `first` goes with one value of `second`."""
    if first.distinct < second.distinct:
        return False
    partner = np.zeros(first.distinct, dtype=np.intp)
    partner[first.codes] = second.codes
    return bool(np.array_equal(partner[first.codes], second.codes))


def are_nested(first: Profile, second: Profile) -> bool:
    return determines(first, second) or determines(second, first)


def is_even(counts: Sequence[int], slack: float = 0.0) -> bool:
    """Whether shares are equal but for chance, or within `slack` of each other."""
    test = goodness_of_fit(counts, [1.0] * len(counts))
    return test.p_value > 0.001 or max(counts) <= (1 + slack) * min(counts)


def counts_of(item: Profile, rows: Mask | None = None) -> list[int]:
    counts = np.bincount(item.codes if rows is None else item.codes[rows])
    return [int(count) for count in counts if count]


def are_linked(labels: Profile, other: Profile) -> bool:
    """Whether `other` is spread differently from one of the few `labels` to the next."""
    groups = _binned(other)
    if groups is None:
        return False
    width = int(groups.max()) + 1
    counts = np.bincount(labels.codes * width + groups, minlength=labels.distinct * width)
    test = independence(counts.reshape(-1, width).astype(float))
    if test is None or test.p_value > _UNLIKE_CHANCE:
        return False
    return (test.statistic - test.df) / len(groups) > _WEAKEST_LINK


def agreement(group: Profile, arms: Indices) -> float | None:
    """How far rows with one value of `group` share an arm: 0 by chance, 1 always."""
    order = np.argsort(group.codes, kind="stable")
    paired = np.diff(group.codes[order]) == 0
    chance = 1 - chance_of_change(arms)
    if paired.sum() < 10 or chance == 1:
        return None
    return float(((np.diff(arms[order]) == 0)[paired].mean() - chance) / (1 - chance))


def chance_of_change(arms: Indices) -> float:
    """That two rows drawn at random have different arms."""
    return float(1 - np.sum((np.bincount(arms) / len(arms)) ** 2))


def combined(columns: Iterable[Profile]) -> Indices:
    stacked = np.column_stack([item.codes for item in columns])
    return np.unique(stacked, axis=0, return_inverse=True)[1].ravel()


def _binned(item: Profile) -> Indices | None:
    if item.numbers is None or item.distinct <= 2 * _BINS:
        return item.codes if item.labels else None
    known = item.numbers[~np.isnan(item.numbers)]
    if not known.size:
        return None
    edges = np.unique(np.quantile(known, np.arange(1, _BINS) / _BINS))
    return np.searchsorted(edges, item.numbers)


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARM = _set("arm variant variation treatment treated treat assignment ab control holdout")
MAYBE_ARM = _set(
    "group bucket segment version cohort test experiment exp condition cond cell policy "
    "algorithm algo model strategy flag split"
)
PERSON = _set(
    "user customer visitor account member client player subscriber person patient student "
    "buyer shopper donor uid userid cookie unit subject participant household"
)
ID = _set("id uuid guid key uid userid unnamed")
REGION = _set(
    "region market city zone area origin geo location store site metro hub warehouse country "
    "district cluster station dma"
)
TRAIT = REGION | _set(
    "gender sex female male age platform os browser device channel language locale zip "
    "tenure weekend peak shift weather weekday hour month year lat lon latitude longitude"
)
TIME = _set("time timestamp ts date datetime at epoch day dt")
EXPOSURE = _set("exposed exposure assigned enrolled entered seen bucketed")
# Outcomes, in the order in which they are taken as the primary one.
MONEY = _set("profit revenue spend sale turnover gmv margin amount")
SUCCESS = _set("conversion converted convert purchase purchased bought retention retained gave")
GENERIC = _set("y outcome target metric response value")
ACTIVITY = _set("order booking visit click clicked session view pageview signup trip item")
MEASURE = _set("delay latency duration wait eta rating score second minute ms")
HARM = _set(
    "delay latency wait eta error crash churn churned cancel canceled cancelled cancellation "
    "refund refunded bounce bounced complaint cost unsubscribe unsubscribed late failed failure "
    "support"
)
OUTCOMES = (MONEY, SUCCESS, GENERIC, HARM, ACTIVITY, MEASURE)
EARLIER = _set("before pre prior previous prev past baseline history historical covariate")
AVERAGE = _set("rate ratio share pct percent avg average mean per")

_LENGTH = _set("duration second minute ms time")
_ENGAGEMENT = _set("watch watched listen listened play played read view session spent active site")
_CONTROLS = _set("control ctrl ctl baseline holdout placebo untreated")
_TREATMENTS = _set("treatment treated test variant variation arm challenger experiment")
_OPPOSITES = {"off": "on", "old": "new", "disabled": "enabled"}
_NO, _YES = _set("0 false f no n"), _set("1 true t yes y")
_NEGATIONS = _set("no non not")
_PLAIN_LEVELS = _set("none no off false current default standard plain unstated")
_SIZES = ("low", "small", "mid", "medium", "high", "large")
_BEFORE_THE_TEST = re.compile(
    r"(.+ )?(before|pre)|(.+ )?(before|pre) (test|experiment|exp|exposure|period)( .+)?"
)


def words(name: str) -> list[str]:
    """The words of orderValue_28d are order, value, 28 and d."""
    return re.findall(r"[^\W\d_]+|\d+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def says(name: str, vocabulary: Collection[str]) -> bool:
    return any(word in vocabulary or word.removesuffix("s") in vocabulary for word in words(name))


def outcome_rank(name: str) -> int | None:
    """Lower for the likelier primary metric; None if the name is not an outcome's."""
    if says(name, EARLIER) or names_an_id(name):
        return None
    return next((rank for rank, kind in enumerate(OUTCOMES) if says(name, kind)), None)


def names_an_id(name: str) -> bool:
    parts = words(name)
    glued = loose(name).endswith("id") and loose(name)[:-2] in PERSON | REGION | ACTIVITY
    is_person = bool(parts) and parts[-1] in PERSON and "per" not in parts
    return glued or is_person or parts == ["index"] or bool(ID.intersection(parts))


def is_better_lower(name: str) -> bool:
    return says(name, HARM) or (says(name, _LENGTH) and not says(name, _ENGAGEMENT))


def is_before(name: str, columns: Iterable[str]) -> bool:
    """Whether the name plainly says "before the test", as price_before_tax does not."""
    parts = words(name)
    if _BEFORE_THE_TEST.fullmatch(" ".join(parts)):
        return True
    return parts[:1] == ["pre"] and parts[1:] in map(words, columns)


def names_a_control(label: str) -> bool:
    return says(label, _CONTROLS) and not says(label, _NEGATIONS | _TREATMENTS - {"arm", "variant"})


def look_like_arms(labels: Collection[str]) -> bool:
    lettered = sorted(map(folded, labels)) == list("abcdefgh"[: len(labels)])
    return lettered or 2 * sum(says(label, _TREATMENTS) for label in labels) >= len(labels)


def clear_control(column: str, labels: Collection[str]) -> str | None:
    """The control, only if the names leave no doubt."""
    by_spelling = {spelling(label): label for label in labels}
    if "control" in by_spelling:
        return by_spelling["control"]
    if named := [label for label in labels if names_a_control(label)]:
        return named[0] if len(named) == 1 else None
    for without, given in _OPPOSITES.items():
        if set(by_spelling) == {without, given}:
            return by_spelling[without]
    no, yes = (kind.intersection(by_spelling) for kind in (_NO, _YES))
    if len(labels) == 2 and no and yes:
        meaning = [word for word in words(column) if word not in ("is", "in", "flag")]
        if meaning in (["treatment"], ["treated"], ["treat"]):
            return by_spelling[min(no)]
        if meaning in (["control"], ["holdout"]):
            return by_spelling[min(yes)]
    return None


def level_rank(label: str) -> int:
    """Lower for the likelier baseline of a factor."""
    if names_a_control(label) or folded(label) in _PLAIN_LEVELS:
        return -1
    return _SIZES.index(folded(label)) if folded(label) in _SIZES else len(_SIZES)
