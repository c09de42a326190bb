"""Finds what a solution gives as its answer. No time limit guards this, so every scan is bounded."""

import re

from pawl_plugins.rewards.plain_numbers import DECIMAL, SCALES, read_number
from pawl_plugins.rewards.thinking import without_thinking

_REACH = 500
"""How many characters of a sentence are read."""

_BRACE = re.compile(r"\\(?:boxed|fbox)\s*\{|\\.|[{}]")
# Patterns that scan a whole completion begin with a literal and then look behind it, which is several times faster.
_HASHES = re.compile(r"###(?:(?<!####)#(?!#)|(?<![^\n]###)(?= *-?\$?\d))")
_A_COLON = re.compile(r"A:(?<!\wA:)(?!.{0,200}\s{1,9}B:)")
# Strongest first. A box outranks them all.
_MARKERS = [
    _HASHES,
    re.compile(r"final answer(?: is\b:?| ?[:=]| *$)|<answer>", re.IGNORECASE | re.MULTILINE),
    re.compile(rf"(?i:\banswers?(?: is\b:?| are\b:?| ?[:=]))|{_A_COLON.pattern}"),
]
_CHECK = re.compile(r"(?:check|verify)(?:ing)? \w+ $", re.IGNORECASE)
# Bold (but not a power), code marks, calculator notes and the empty box of an echoed instruction.
_MARKUP = re.compile(r"\*\*(?:(?<![\w)]\*\*)|(?![\w(]))|`|<<[^<>]{0,200}>>|\\boxed\{\}")
_SENTENCE_END = re.compile(r"(?<!\\)[.?](?:\s+|$)|\n|</answer>")
# A dollar that follows a space or precedes a digit opens a price: it does not close a formula.
_FORMULA = re.compile(r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$(.*?[^\s\\])\$(?!\d)", re.DOTALL)
_NUMBER = rf"(?:(?<![\w)])-)?(?:\\?[$€£¥])?(?<![\w.])-?(?:\d+ (?=\d+/\d))?{DECIMAL}(?:/{DECIMAL})?"
_SUFFIX = rf"(?: (?:{'|'.join(SCALES)})\b)?(?:\\?%| percent\b)?"
# Such as 3^2 or 3\sqrt{2} in prose, whose last digit is not its value.
_TERM = r"(?<!\S)(?=[-\d\\√])(?=\S*[\\^√π])(?=\S*\d)\S*[^\s,;]"
_VALUE = re.compile(f"{_FORMULA.pattern}|{_TERM}|{_NUMBER}{_SUFFIX}", re.DOTALL)
_WORKING = re.compile(r" \([\d .,$]+[-+*/][-+*/\d .,$]+\)$")
# Calculations before the last, as in "9+8=17, 17+3=20", are working and not a list of answers.
_EARLIER_STEPS = re.compile(r"^(?:[\d$(][\d .$()]*[-+*/x][-+*/x\d .$()]+= ?-?\$?[\d.]+[,;] )+(?=[^=,;]+=)")
_ASIDE = re.compile(r"\b(?:in|on|for|from|after|over|per|with|all|the|each|every) $")
_ALTERNATIVE = re.compile(r"(?: [a-z]+){0,2}[ ,;(]+(?:or|maybe|perhaps|possibly)\b[a-z ,]{0,20}|,? and ")
_OR = re.compile(r"(?:\$|\\\))?,? or (?:maybe )?")
_WORD = re.compile(r"(?<![\\A-Za-z])(?!sqrt|(?:sin|cos|tan|cot|log|exp)\b)(?:[A-Za-z]{3,}|(?:or|is|so|So)\b)")
_TEXT_ARGUMENT = re.compile(r"\\(?:text\w*|mbox|mathrm|begin|end)\{[^{}]*\}")
_NO_WORD = re.compile(r"\\[A-Za-z]+|\b(?:or|and|sqrt|sin|cos|tan|cot|log|ln|exp|pi|mod)\b")
_SENTENCE = re.compile(r"^[A-Za-z]{3,}:|^[A-Za-z']+ [a-z]{2,}\b|\b[A-Za-z]{2,} [a-z]+ [a-z]{2,}\b")
_PHRASE = re.compile(r"[A-Za-z]+(?: [A-Za-z]+){0,2}")


def gold_answer(answer: str) -> str:
    """The value in a gold answer, which is bare or marked at the end of a solution. Empty if there is no one such."""
    answer = _tidy(answer)
    if "####" in answer:
        answer = answer.rpartition("####")[2].strip().partition("\n")[0]
    if boxes := _boxes(answer):
        return boxes[-1][1]
    if marked := _marked(answer.rpartition("\n")[2], allow_words=False):
        return marked[0] if len(marked) == 1 else ""
    value = _undelimited(answer)
    # The parser would take a sentence for a product of letters. "No solution" is an answer all the same.
    is_sentence = _SENTENCE.search(_NO_WORD.sub(",", _TEXT_ARGUMENT.sub(",", value)))
    return "" if is_sentence and not (_PHRASE.fullmatch(value) or read_number(value)) else value


def final_answers(completion: str, *, allow_words: bool = False) -> list[str]:
    """Each different answer that the completion gives. `allow_words` admits "The answer is even"."""
    text = _tidy(completion)
    return _marked(text, allow_words=allow_words) or list(dict.fromkeys(_unmarked(text, allow_words=allow_words)))


def _marked(text: str, *, allow_words: bool) -> list[str]:
    claims = _boxes(text)
    stated: dict[str, list[str]] = {}
    if claims and (hedge := _OR.match(text, claims[-1][0])) and (other := _VALUE.match(text, hedge.end())):
        claims += [] if _boxes(other[0]) else [(other.end(), _undelimited(other[0]))]
    for marker in _MARKERS if "answer" in text.lower() else (_HASHES, _A_COLON):
        # A weaker marker is working if a stronger one follows, but a second answer if it comes last.
        for found in marker.finditer(text, claims[-1][0] if claims else 0):
            after = text[found.end() : found.end() + _REACH].lstrip(" \t\n:")
            is_check = _CHECK.search(text, max(found.start() - 20, 0), found.start())
            if is_check or (marker is _HASHES and _is_heading(after)):
                continue
            if after not in stated:  # A loop would have the same words read thousands of times.
                stated[after] = _stated(after, allow_words=allow_words and not claims)
            claims += [(found.end(), value) for value in stated[after]]
    return list(dict.fromkeys([value for _, value in claims]))


def _tidy(text: str) -> str:
    return _MARKUP.sub("", without_thinking(text)).replace("\N{MINUS SIGN}", "-").replace("\r", "").strip()


def _undelimited(text: str) -> str:
    text = text.strip()
    formula = _FORMULA.match(text)
    return "".join(formula.groups("")).strip() if formula and formula.end() == len(text) else text


def _boxes(text: str) -> list[tuple[int, str]]:
    """The end and the content of each innermost box that is closed and not empty."""
    if "box" not in text:
        return []
    boxes: list[tuple[int, str]] = []
    opened: list[re.Match[str]] = []
    for brace in _BRACE.finditer(text):
        if brace[0] == "}" and opened:
            start = opened.pop()
            if start[0] != "{" and not (boxes and boxes[-1][0] > start.end()):
                boxes.append((brace.end(), _undelimited(text[start.end() : brace.start()])))
        elif brace[0].endswith("{") and brace[0] != r"\{":
            opened.append(brace)
    return [box for box in boxes if box[1]]


def _is_prose(text: str) -> bool:
    return bool(_WORD.search(_TEXT_ARGUMENT.sub("", text)))


def _is_heading(text: str) -> bool:
    """Markdown uses the same hashes for "#### Step 2" and "#### 2. Add them"."""
    return bool(re.match(r"(?:\d+[.):]? +)?[A-Z][a-z]|\d+[.)] +[A-Za-z]", text))


def _stated(text: str, *, allow_words: bool) -> list[str]:
    """The values in the sentence that follows a marker."""
    if text.isdecimal():
        return [text]
    formula = _FORMULA.match(text)
    end = _SENTENCE_END.search(text, formula.end() if formula else 0)
    sentence = text[: end.start() if end else None].strip()
    if values := _values(sentence, stated=True):
        return values
    return [sentence] if allow_words and sentence else []


def _unmarked(text: str, *, allow_words: bool) -> list[str]:
    """The last value, or the last list of them."""
    if re.fullmatch(r"-?\d+(?:\s+-?\d+)+", text):
        return text.split()
    for sentence in reversed(_SENTENCE_END.split(text)):
        if values := _values(sentence.strip()[-_REACH:], stated=False):
            return values
    return [text.removesuffix(".")] if allow_words and 0 < len(text) <= _REACH else []


def _values(sentence: str, *, stated: bool) -> list[str]:
    sentence = _EARLIER_STEPS.sub("", _undelimited(sentence))
    if read_number(bare := _WORKING.sub("", sentence)):
        return [bare]
    if not (_is_prose(sentence) or _FORMULA.search(sentence)) and re.search(r"\d|\\[a-z]", sentence):
        result = sentence.rpartition("=")[2].strip()
        is_arithmetic = not re.search(r"[A-Za-z]|, ", sentence.replace(" x ", " "))
        return [result if is_arithmetic and read_number(result) else sentence]
    lists = _lists(sentence)
    if stated and lists:
        # "18, since 2 are left" leads with its answer. "9 eggs * 2 = 18" and "She makes 18" end with it.
        if 0 in lists and not re.match(r"[^,;(]*=", _FORMULA.sub("", sentence)):
            return lists[0]
        lists = {at: found for at, found in lists.items() if not _ASIDE.search(sentence, 0, at)} or lists
    return lists[max(lists)] if lists else []


def _lists(sentence: str) -> dict[int, list[str]]:
    """A sentence's numbers and formulas by position, grouped where they are offered side by side."""
    lists: dict[int, list[str]] = {}
    current: list[str] = []
    end = 0
    for value in _VALUE.finditer(sentence):
        gap, end = sentence[end : value.start()], value.end()
        if gap.endswith("not "):
            continue
        # One comma before a word is punctuation: "On day 3, 18 remain".
        is_clause = len(current) == 1 and re.match(r" (?!or|and)[a-z]", sentence[end:])
        if not (current and (_ALTERNATIVE.fullmatch(gap) or (gap.strip() in (",", ";") and not is_clause))):
            current = lists[value.start()] = []
        current.append(_undelimited(value[0]))
    return lists
