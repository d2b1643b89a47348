"""Putting users' text into sentences, safely."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

# What a missing id becomes in text, in lower case. NA is left out: it is also North America.
BLANK_IDS = frozenset(
    ["", "n/a", "<na>", "nan", "null", "none", "\\n", "undefined", "[null]", "<null>"]
    + [f"({word})" for word in ("null", "none", "blank", "not set")]
    + ["#n/a", "#ref!", "#value!", "#name?", "#null!", "#num!", "#div/0!", "#error!"]
)
# Terminals obey these: control codes, and marks that reverse the direction of a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PASSWORD_IN_ADDRESS = re.compile(r'(://[^/\s:]*:)(?:\S*|[^\n"/]*)(@)')
# Any character may be a password's, so it runs to a space, or to the quote that ends its string.
# Every option of a Spark Connect address may be sent as a header, and so be a key.
_PASSWORD_AS_OPTION = re.compile(
    r"(?i)(\b(?:sslpassword|password|pwd)\s*=\s*|;token\s*=\s*|\bsc://[^\s;]*;)"
    r"""(?:'(?:\\++.|[^'\n])*+'?|(?:\\++.|(?!["']+[,})\]]*(?:\s|$))\S)++)"""
)


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def without_passwords(text: str) -> str:
    return _PASSWORD_AS_OPTION.sub(r"\1***", _PASSWORD_IN_ADDRESS.sub(r"\1***\2", text))


def quoted(value: object, longest: int = 200) -> str:
    text = without_passwords(str(value))
    return f'"{text}"' if len(text) <= longest else f'"{text[:longest]}..."'


def joined(items: Iterable[str], word: str = "and") -> str:
    *rest, last = items
    return f"{', '.join(rest)} {word} {last}" if rest else last


def some(items: Sequence[str], most: int, word: str = "and", total: int = 0) -> str:
    """The first items as a phrase, and the number of the others; `total` counts unlisted ones."""
    others = max(total, len(items)) - most
    return joined([*items[:most], *[f"{others:,} more"] * (others > 0)], word)


def listed(values: Iterable[object], word: str = "and", most: int = 20) -> str:
    """The values in quotes, as a phrase: "a", "b" and "c"."""
    return some([quoted(value, longest=60) for value in values], most, word)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def composed(label: str) -> str:
    """A label as tables are read: an é is one character, never an e and an accent."""
    return unicodedata.normalize("NFC", label)


def folded(name: str) -> str:
    """A name without its letter case, spacing and accent encoding."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spelling(label: str) -> str:
    """What the spellings of one label share. Tables often write 1 as 1.0, and 0.10 as 0.1."""
    return re.sub(r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$", r"\1\2", folded(label))


def natural_order(label: str) -> tuple[str, str]:
    """A key that sorts arm2 before arm10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label), label


def loose(name: str) -> str:
    """What the column names "User ID" and "user_id" have in common."""
    return re.sub(r"[ _]", "", folded(name))


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that proposes the nearest choice, with a space before it; or nothing."""
    by_spelling = {folded(choice): choice for choice in choices}
    nearest = difflib.get_close_matches(folded(name), by_spelling, n=1)
    return f" Did you mean {quoted(by_spelling[nearest[0]])}?" if nearest else ""
