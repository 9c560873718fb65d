"""Words that denote a missing value in one column and are a label in another."""

import re
from collections.abc import Collection

# For each word, the pattern of the labels among which it could be a label too.
_PEER_PATTERNS = {
    "NA": r"[A-Z]{2,5}",  # North America, Namibia
    "na": r"[a-z]{2}|apac|emea|latam",
    "NAN": r"[A-Z]{3}",
    "NULL": r"[A-Z]{2,}",  # a null allele
    "null": r".*[^\W\d].*",
    "?": r".*",
}
# Answers and allele pairs, whose vocabulary is closed.
_CLOSED_VOCABULARY = re.compile(r"yes|no|true|false|pos|neg|[acgt]{2}|[ab]{2}", re.IGNORECASE)


def find_ambiguous_words(cells: Collection[str]) -> list[str]:
    """Return the missing-value words in the distinct `cells` that resemble the other labels.

    A word is ambiguous if at least half of the other labels match its pattern: "NA" among "EU"
    and "APAC", but not among "male" and "female".
    """
    words = [word for word in _PEER_PATTERNS if word in cells]
    labels = [cell for cell in cells if cell not in words] if words else []
    if all(map(_CLOSED_VOCABULARY.fullmatch, labels)):
        return [word for word in words if word == "?"]
    return [
        word
        for word in words
        if 2 * sum(bool(re.fullmatch(_PEER_PATTERNS[word], x)) for x in labels) >= len(labels)
    ]
