"""What the names of columns and labels suggest."""

import re
from collections.abc import Collection, Iterable

from armwise.text import folded, loose, spelling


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
