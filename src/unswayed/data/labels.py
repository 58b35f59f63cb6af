"""Which columns may hold labels, and which labels mean malicious or benign."""

import re
from collections.abc import Collection

from unswayed.errors import UnswayedError, warn
from unswayed.util.progress import note
from unswayed.util.text import format_list, quoted

CLASSES = "benign", "malicious"
# These are also ordinary words, which a table of words may have a feature column for.
WORD_LABEL_NAMES = frozenset(["class", "target", "y", "malware", "malicious"])
LABEL_NAMES = WORD_LABEL_NAMES.union(
    ["label", "labels", "class_label", "is_malware", "is_malicious", "is_spam", "is_phishing"]
)
MALICIOUS_WORDS = frozenset([
    "1", "true", "yes", "y", "malicious", "malware", "spam", "phishing", "attack", "anomaly",
    "bad", "infected",
])  # fmt: skip
BENIGN_WORDS = frozenset([
    "0", "false", "no", "n", "benign", "goodware", "clean", "ham", "legitimate", "normal", "good",
])  # fmt: skip
# What pandas, R, spreadsheets and databases write for a missing value, in lower case.
MISSING_WORDS = frozenset(["", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"])

_POSSIBLE_LABEL_NAME = re.compile(
    r"spam|ham|phishing|legitimate|benign|result|prediction|verdict|outcome|category|ground_truth"
    r"|(label|class|target)_\w+|\w+_(label|class|target)"
)
_UNLABELLED_WORDS = MISSING_WORDS | {"unknown", "unlabelled", "unlabeled"}
_WHOLE_NUMBER = re.compile(r"\+?(-?[0-9]+)(?:[.,]0*)?(?:e[+-]?0+)?")


def label_word(cell: object) -> str:
    """Return a label without the letter case and the number format that vary between files."""
    word = str(cell).strip().casefold()
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(word)) else word


def could_name_a_label(name: str) -> bool:
    """Whether a column's canonical name suggests a label, though too weakly to be taken as one."""
    return bool(_POSSIBLE_LABEL_NAME.fullmatch(name))


class LabelReader:
    """Turns label cells into 1 for malicious, 0 for benign, or None for unlabelled.

    With `positive`, a label that does not explain itself is benign only if it is the one other
    label. `negative` names the benign labels outright, and leaves all others unlabelled.
    """

    def __init__(self, positive: Collection[str], negative: Collection[str]) -> None:
        self._positive, self._negative = (set(map(label_word, s)) for s in (positive, negative))
        if both := self._positive & self._negative:
            raise UnswayedError(f"{format_list(both)} is given as both --positive and --negative.")
        self._decided: dict[str, int | None] = {}
        self._spelling = {label_word(label): label for label in positive}
        self._assumed_benign: str | None = None
        self._plainly_benign: str | None = None

    def start_file(self) -> None:
        """One file may call benign rows `B` and the next `0`, but one file may not do both."""
        self._decided = {}

    def __call__(self, cell: object) -> int | None:
        word = "" if cell is None else label_word(cell)
        if word not in self._decided:
            self._spelling[word] = str(cell).strip()
            self._decided[word] = self._decide(word)
        return self._decided[word]

    def is_named(self, word: str) -> bool:
        """Whether an option says what this label means."""
        return word in self._positive or word in self._negative

    def _decide(self, word: str) -> int | None:
        if self.is_named(word):
            return int(word in self._positive)
        if word in _UNLABELLED_WORDS:
            return None
        if word in MALICIOUS_WORDS and not self._may_be_benign(word):
            return 1
        if word in BENIGN_WORDS and not self._positive & BENIGN_WORDS:
            self._plainly_benign = word
            assumed = self._assumed_benign
            if assumed is not None and (assumed in self._decided or _is_number(assumed)):
                raise self._too_many_labels(assumed, word)
            self._warn_of_two_benign_labels()
            return 0
        if not self._positive:
            raise UnswayedError(
                f"the label {self._quoted(word)} does not explain itself. Name the malicious label "
                "with --positive. If there are more than two labels, name the benign one with "
                "--negative too, and rows with any other are left unlabelled."
            )
        if self._negative:
            warn(f"Rows with the label {self._quoted(word)} are left unlabelled.")
            return None
        return self._assume_benign(word)

    def _may_be_benign(self, word: str) -> bool:
        """`malware` is never benign beside `trojan`, but 1 is beside a malicious 0, 2 or -1."""
        are_numbers = bool(self._positive) and all(map(_is_number, self._positive))
        return bool(self._positive & BENIGN_WORDS) or (word == "1" and are_numbers)

    def _assume_benign(self, word: str) -> int:
        if self._assumed_benign is not None and self._assumed_benign != word:
            raise self._too_many_labels(self._assumed_benign, word)
        plain = self._plainly_benign
        if plain is not None and (plain in self._decided or _is_number(word)):
            raise self._too_many_labels(plain, word)
        if self._assumed_benign is None:
            note(f"The label {self._quoted(word)} is taken to be the benign one.")
        self._assumed_benign = word
        self._warn_of_two_benign_labels()
        return 0

    def _warn_of_two_benign_labels(self) -> None:
        if self._assumed_benign is not None and self._plainly_benign is not None:
            warn(
                f"One file's label {self._quoted(self._assumed_benign)} is read as benign, beside "
                f"another's {self._quoted(self._plainly_benign)}. Confirm that with --negative, or "
                "if it is malicious, give it as a further --positive."
            )

    def _too_many_labels(self, first: str, second: str) -> UnswayedError:
        positive = [self._spelling[word] for word in sorted(self._positive)]
        return UnswayedError(
            f"besides the malicious {format_list(positive)} there are the labels "
            f"{self._quoted(first)} and {self._quoted(second)}, and only one can be taken as "
            "benign. Give --positive for each malicious label and --negative for each benign one. "
            "Rows with any other label are then left unlabelled."
        )

    def _quoted(self, word: str) -> str:
        return quoted(self._spelling[word])


def _is_number(word: str) -> bool:
    """A number such as -1 often means unlabelled, so it is not benign beside any file's 0."""
    return word.removeprefix("-").isdigit()
