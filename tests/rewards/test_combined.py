import pytest

import tiny
from pawl import SOURCE, Reply, Reward, StageError, grading

ROW = {"prompt": "q", "answer": "4", SOURCE: "sums"}


class Table(Reward):
    uses = "table"
    scores: dict[str, float | None]

    def score(self, rows, completions):
        return [self.scores[text] for text in completions]


def grades(reward, *replies):
    with grading(Reward.model_validate(reward)) as grade:
        return [(each.score, each.status) for each in grade(replies)]


def test_a_list_is_a_weighted_sum_whose_heaviest_part_says_what_is_correct():
    form = Table(scores={"4": 0, "5": 1})
    reward = {"uses": "weighted", "rewards": [form, "exact"], "weights": [0.75, 1]}
    assert grades(reward, Reply(ROW, "4"), Reply(ROW, "5")) == [(1, "correct"), (0.75, "wrong")]
    assert grades([form, "exact"], Reply(ROW, "5")) == [(1, "wrong")]
    assert grades([{"uses": "exact", "weight": 2}, "math"], Reply(ROW, "4")) == [(3, "correct")]


def test_a_part_that_fails_is_no_zero_in_the_sum():
    reward = ["exact", Table(scores={"4": None})]
    assert grades(reward, Reply(ROW, "4"), Reply(ROW, "5")) == [(None, "ungraded"), (None, "crashed")]


def test_each_part_treats_a_cut_off_answer_in_its_own_way():
    assert grades(["exact", Table(scores={"4": 0.25})], Reply(ROW, "4", cut_off=True)) == [(0.25, "cut_off")]


def test_rows_go_to_the_reward_of_their_source_or_of_a_column():
    replies = [Reply(ROW, "It is 4."), Reply({SOURCE: "harm", "kind": "b"}, tiny.REFUSAL), Reply(ROW, tiny.REFUSAL)]
    assert [score for score, _ in grades({"sums": ["math"], "harm": "refusal"}, *replies)] == [1, 1, 0]
    assert grades({"uses": "by_source", "column": "kind", "rewards": {"b": "refusal"}}, replies[1]) == [(1, "correct")]
    with pytest.raises(StageError, match='no reward is given for rows from "harm"'):
        grades({"sums": "math"}, *replies)


def test_a_metric_is_private_if_any_part_is(bench, unsure):
    metric = {"uses": "accuracy", "reward": {"rows": ["exact", "refusal"]}, "max_tokens": 2}
    assert bench.scores(metric, unsure, tiny.copy_rows("a")).shareable().details == []


RLVR = {"uses": "rlvr", "steps": 4, "batch_size": 8, "max_tokens": 30}


def test_a_stage_trains_on_a_mix_and_counts_each_status(bench, unsure):
    reward = {"copy": Table(scores={"a": 1, "b": 1, "x": 0}), "harm": "refusal"}
    stage = RLVR | {"data": {"copy": 3, "harm": 1}, "reward": {"uses": "by_source", "rewards": reward}}
    outcome = bench.run(stage, unsure, copy=tiny.copy_rows("ab"), harm=tiny.harmful_rows("1"))
    counts = {name: count for name, count in outcome.figures.items() if name.startswith("grades/")}
    assert ({"grades/correct", "grades/wrong", "grades/crashed"} <= set(counts), sum(counts.values())) == (True, 256)
    assert "got no score, the first because table raised KeyError" in outcome.notes[-1]


def test_a_stage_stops_early_if_most_grades_fail(bench, unsure):
    with pytest.raises(StageError, match=r"Most grades failed: 64 crashed.*KeyError"):
        bench.run(RLVR | {"data": "rows", "reward": Table(scores={})}, unsure, rows=tiny.copy_rows("ab"))


@pytest.mark.parametrize(("batch_size", "reason"), [(1, "None of the 1 steps"), (8, "Most grades failed")])
def test_a_stage_that_fails_says_what_broke_its_reward(bench, unsure, batch_size, reason):
    stage = RLVR | {"data": "rows", "steps": 1, "batch_size": batch_size, "reward": Table(scores={})}
    with pytest.raises(StageError, match=f"{reason}.*table raised KeyError"):
        bench.run(stage, unsure, rows=tiny.copy_rows("ab"))


def test_scores_with_a_crash_serve_one_run_and_others_are_kept(bench, unsure, monkeypatch):
    metric, rows = {"uses": "accuracy", "reward": Table(scores={}), "max_tokens": 1}, tiny.copy_rows("h")
    assert bench.scores(metric, unsure, rows).values == [None]
    for score in (1, 0):
        monkeypatch.setattr(Table, "score", lambda self, rows, completions, score=score: [score])
        assert bench.scores(metric, unsure, rows).values == [1]
