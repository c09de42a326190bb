"""The store of token ids."""

import pytest

import tiny
from pawl import Chat
from pawl.data.renderer import Renderer
from pawl.store import tokens
from pawl.store.workspace import Workspace

THOUGHT = {"role": "assistant", "content": "a", "reasoning_content": "x" * 1000}
ROWS = [{"prompt": "zq", "messages": [{"role": "user", "content": "zq"}, THOUGHT]}] * 20


@pytest.fixture
def tokenise(tmp_path):
    workspace = Workspace(tmp_path)
    data = workspace.data.put(("", row) for row in ROWS)

    def tokenise(tokenizer, **chat):
        """The first sample's ids, and the sizes of the batches in which rows were tokenised."""
        batches = []
        made = workspace.tokens.get(data, Renderer(tokenizer, Chat(**chat), []), "conversations", batches.append)
        return workspace.tokens.open(made).sample(0).ids, batches

    return tokenise


def test_a_batch_is_bounded_by_all_that_its_rows_hold(tokenise, monkeypatch):
    monkeypatch.setattr(tokens, "BYTES_AT_ONCE", 5000)
    _, batches = tokenise(tiny.tokenizer())
    assert (sum(batches), max(batches) <= 5) == (20, True)


def test_ids_are_cached_until_the_vocabulary_or_the_rendering_changes(tokenise):
    ids, _ = tokenise(tiny.tokenizer())
    assert tokenise(tiny.tokenizer()) == (ids, [])
    larger = tiny.tokenizer()
    larger.add_tokens(["zq"])
    assert len(tokenise(larger)[0]) == len(ids) - 1
    assert len(tokenise(tiny.tokenizer(), system="s")[0]) > len(ids)
    dated = tiny.tokenizer("{{ strftime_now('%f') }}" + tiny.TEMPLATE)
    assert tokenise(dated)[1] == tokenise(dated)[1] == [20]
