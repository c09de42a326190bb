"""The words with which a reply brings in another answer: "Or", "It could also be", "No wait, it's"."""

_CUE = (
    r"or|maybe|perhaps|possibly|alternatively|(?:could|might|may)(?: also)? be"
    r"|actually|wait|no(?! )|sorry|correction|I mean"
)
_FILLER = r"no|but|oh|hmm|it['\u2019]s|it|that['\u2019]s|that|is|be|also|should|must|I think|make"
_PAUSE = r"(?:[,.:!\u2026]{0,3} (?:[-\u2013\u2014] )?|\u2014)"

SECOND_THOUGHT = rf"(?i:(?:(?:{_FILLER}){_PAUSE}){{0,3}}(?:{_CUE}){_PAUSE}(?:(?:{_CUE}|{_FILLER}){_PAUSE}){{0,5}})"
