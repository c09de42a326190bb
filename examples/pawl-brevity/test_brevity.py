from pawl_brevity import Blend, Brief, Length

from pawl.testing import run_metric, run_stage


def test_blending_a_model_with_itself_changes_nothing():
    result = run_stage(Blend(share=0.3))
    assert result.after.lm_head.weight.equal(result.before.lm_head.weight)


def test_shorter_is_better():
    assert Brief(characters=4).score([{}, {}], ["a", "a long one"]) == [0.75, 0]


def test_length_counts_tokens():
    assert run_metric(Length(data="dev", max_tokens=3), {"dev": [{"prompt": "Hello"}]}).values == [3]
