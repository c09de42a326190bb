"""When two rows ask the same, judged by hashes so that a million rows compare at once."""

import unicodedata
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from pawl.data.rows import Row, conversation, prompt_messages

Keys = NDArray[np.uint64]
"""[rows, 4]"""
FIRST, ASKED, PROMPT, OPENING = range(4)
"""The user's first turn; all of the user's turns; those with the system's; and the first turn with its reply."""

BOILERPLATE_SHARE = 0.05
BOILERPLATE_ROWS = 20


def keys_of(row: Row) -> tuple[int, int, int, int]:
    if "prompt" not in row:
        return (_key([row.get("text", "")]),) * 4
    prompt = prompt_messages(row)
    said = [each["content"] for each in prompt if each["role"] == "user"] or [prompt[-1]["content"]]
    system = [each["content"] for each in prompt if each["role"] == "system"]
    asked = _key(said)
    if len(said) == 1:  # Its opening says no more than `asked` does.
        return asked, asked, _key(system + said) if system else asked, asked
    reply = next((each["content"] for each in conversation(row)[1:] if each["role"] == "assistant"), "")
    return _key(said[:1]), asked, _key(system + said), _key([said[0], reply])


def groups(keys: Keys) -> NDArray[np.uint64]:
    """One hash a row, shared by the rows that must fall on one side of a split."""
    return np.select([_telling(keys, FIRST), _telling(keys, ASKED)], [keys[:, FIRST], keys[:, ASKED]], keys[:, PROMPT])


def repeats(keys: Keys, others: Keys) -> NDArray[np.bool_]:
    """Which rows ask what one of the others does, or open as one of them does."""
    found = np.isin(keys[:, PROMPT], others[:, PROMPT])
    for ours, theirs in [(ASKED, ASKED), (ASKED, FIRST), (FIRST, ASKED), (OPENING, OPENING)]:
        if (same := np.isin(keys[:, ours], others[:, theirs])).any():
            found |= same & _telling(keys, ours)
    return found


def _telling(keys: Keys, column: int) -> NDArray[np.bool_]:
    """A turn that a large share of the rows have, such as "Hi" or "Summarise this", identifies none of them."""
    _, kinds, counts = np.unique(keys[:, column], return_inverse=True, return_counts=True)
    return counts[kinds] <= max(BOILERPLATE_ROWS, BOILERPLATE_SHARE * len(keys))


def _key(texts: list[str]) -> int:
    plain = " ".join(unicodedata.normalize("NFC", " ".join(texts)).casefold().split())
    return int.from_bytes(blake2b(plain.encode(), digest_size=8).digest())
