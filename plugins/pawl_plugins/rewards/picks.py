"""Finds the options that a reply picks. No time limit guards this, so every scan is bounded."""

import re
from collections.abc import Mapping

from pawl_plugins.rewards.rule import normal
from pawl_plugins.rewards.second_thoughts import SECOND_THOUGHT

_REACH = 500
"""How many characters are read after a marker."""

_COMMAND = re.compile(r"\\(?:text(?:bf)?|math(?:bf|rm))\{([^{}]*)\}")
_MARKUP = re.compile(r"[*`$\"\r]|\\[()\[\]]|(?<!\w)_+|(?<=[^\W_])_+(?!\w)")

# Where a pick may begin, strongest first.
_IS = r"(?: (?:to|for) (?:this|the|your) \w+| here)?(?: is\b| are\b| (?:would|should|must) be\b| ?[:=-]| ?$)"
_APPROVED = (
    r"(?:is|are)(?: both| all)? (?:correct|right|the (?:correct|right|best) (?:answer|option|choice)|the answer)"
)
_FINAL = re.compile(rf"\\boxed ?\{{|<answer>|\bfinal (?:answer|choice){_IS}", re.IGNORECASE | re.MULTILINE)
_STATED = re.compile(
    rf"(?<!wrong )(?<!incorrect )(?<!if the )\b(?:answers?|(?:correct|right|best|my) (?:option|choice|one)s?){_IS}"
    r"|\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with|say)\b"
    rf"|(?:^|(?<=[.,:] )|(?<=so )|(?<=think ))(?=[^\n.:]{{1,30}} {_APPROVED}s?(?:[.,:!]|$| because| since| as))",
    re.IGNORECASE | re.MULTILINE,
)
_CLAUSE = re.compile(
    r"^(?:[-#>] ?){0,4}|(?<=[.!?] )|\b(?:is|are|was|were|be|it's|think|so|thus|therefore|hence)\b,? ",
    re.IGNORECASE | re.MULTILINE,
)
_SECOND_THOUGHT = re.compile(rf"(?:[.,;!?\n(\u2014]| -)\s{{0,3}}{SECOND_THOUGHT}")

# The parts of a pick, in the order in which they stand.
_LEAD = re.compile(
    r"(?:[\s:]|(?:clearly|probably|(?:most )?likely|definitely|therefore|either|both)\b"
    r"|(?:the )?(?:options?|choices?|letter)\b)*",
    re.IGNORECASE,
)
_LETTER = re.compile(r"[(\[']([A-Za-z])[)\]']|([A-Za-z])(?![\w'\u2019]|-\w|\.[A-Za-z]\.)")
_LABEL_END = re.compile(r"[.):]?(?: -)? *")
_WORD_END = re.compile(r"(?!\w|[.,/]\d)")
_ENDS = re.compile(rf" ?(?:$|[\n.,:;!()}}</]|[-\u2013\u2014] |(?:or|and|because|since|[A-Z]|{_APPROVED})\b)")
_VERB = re.compile(r" (?:is|are|as|seems|would be)\b")
# In "B, because it is not red" the denial is of something else.
_REJECTED = re.compile(
    r"\.?(?:(?!, (?:and|it)\b|\b(?:because|since|but|while)\b)[^\n.]){0,80}?"
    r"(?:\b(?:wrong|incorrect|false|cannot|(?:is|are|does|do)(?: not|n't))\b|[-:] not?\b)",
    re.IGNORECASE,
)
_UNKNOWN_WORDS = re.compile(r"\.?[^\n.]{1,80}?(?=(?:\n|,? (?:or|and) |, )\(?[A-Z][.)]| \([A-Z]\) [A-Z\d])")
_JOIN = re.compile(r"(?:[\s,;/&.}]|\((?!\w\))|(?:or|and|maybe|perhaps|possibly|it could be)\b)*", re.IGNORECASE)
_NEW_SENTENCE = re.compile(r"[.\n]\s*$")


class Picker:
    def __init__(self, options: Mapping[str, str]) -> None:
        """`options` has the text of each letter, which is empty if unknown."""
        self._options = {letter: _plain(text).removesuffix(".") for letter, text in options.items()}

    def picks(self, reply: str) -> set[str]:
        """The letter of each option that the reply gives as its answer."""
        text = _plain(reply)
        picked: set[str] = set()
        start = 0
        # A plain statement is working if a final one follows, but a second answer if it comes last.
        for marker in (_FINAL, _STATED):
            for found in marker.finditer(text, start):
                if letters := self._listed(text[found.end() : found.end() + _REACH], marked=True):
                    picked |= letters
                    start = found.end()
        if not picked:
            clauses = _following(_CLAUSE, text)
            picked = {letter for clause in clauses for letter in self._listed(clause, marked=False)}
        return picked.union(*map(self._reconsidered, _following(_SECOND_THOUGHT, text[start:])))

    def _reconsidered(self, text: str) -> set[str]:
        """The option in "No wait, it's C", but not in "Actually, Rome is in Italy" or "It could be C, but"."""
        letters, rest = self._first(text, marked=False)
        is_offered = _ENDS.match(rest) and not (rest.startswith(", but") or _REJECTED.match(rest))
        return letters if is_offered else set()

    def _listed(self, text: str, *, marked: bool) -> set[str]:
        """The options at the start of `text`, as long as they stand side by side."""
        letters, rest = self._first(text, marked=marked)
        picked: set[str] = set()
        if not letters or (not marked and _REJECTED.match(rest)):
            return picked
        while letters - picked:
            picked |= letters
            if rest.startswith("\n\n") and not _LETTER.fullmatch(rest.strip().partition("\n")[0]):
                break  # A discussion of each option may follow.
            rest = rest if any(self._options.values()) else _after(_UNKNOWN_WORDS, rest)
            text = _after(_JOIN, rest)
            is_new_sentence = _NEW_SENTENCE.search(rest.removesuffix(text))
            letters, rest = self._first(text, marked=False)
            goes_on = re.match(" [a-z]", rest) and not _ENDS.match(rest)
            if _REJECTED.match(rest) or (is_new_sentence and goes_on):
                break
        return picked

    def _first(self, text: str, *, marked: bool) -> tuple[set[str], str]:
        """The option that `text` begins with, and what follows. A letter with another's words names both."""
        text = _after(_LEAD, text)
        named, rest = self._spelled(text)
        if named and not (marked or _ENDS.match(rest) or _VERB.match(rest)):
            named = set()
        found = _LETTER.match(text)
        letter = (found[1] or found[2]) if found else ""
        # "B cells" and "C. elegans" may be options, and "A" is a letter before it is a blood group.
        if not found or letter.upper() not in self._options or (named and len(text) - len(rest) > found.end()):
            return named, rest
        after = text[found.end() :]
        named, rest = self._spelled(_after(_LABEL_END, after))
        if letter.upper() in named:
            return {letter.upper()}, rest
        may_be_a_word = letter in "AI" or letter.islower()
        if found[1] or _ENDS.match(after) or (marked and (_VERB.match(after) or not may_be_a_word)):
            return {letter.upper(), *(named if rest[:1] in ".\n" else ())}, after.removeprefix(")")
        return set(), text

    def _spelled(self, text: str) -> tuple[set[str], str]:
        """The longest option whose words begin `text`, and what follows."""
        matches = {
            letter: (len(words), text.startswith(words))
            for letter, words in self._options.items()
            if words and text[: len(words)].lower() == words.lower() and _WORD_END.match(text, len(words))
        }
        best = max(matches.values(), default=(0, False))
        return {letter for letter, match in matches.items() if match == best}, text[best[0] :]


def _plain(text: str) -> str:
    return _MARKUP.sub("", _COMMAND.sub(r"\1", normal(text, ignore_case=False))).strip()


def _following(marker: re.Pattern[str], text: str) -> set[str]:
    return {text[found.end() : found.end() + _REACH] for found in marker.finditer(text)}


def _after(prefix: re.Pattern[str], text: str) -> str:
    return text[found.end() :] if (found := prefix.match(text)) else text
