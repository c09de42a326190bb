"""Written-out rollouts, and a stand-in for the training that a method's parts belong to."""

import math
from functools import cache
from random import Random
from types import SimpleNamespace

import tiny
from pawl import Budget, Completion, Draw, Grade, Group, Part, Prompt, Reply, Reward, Rollout, Stage, find, grading
from pawl.data.rows import prompt_messages
from pawl.engine import Objective, Weights
from pawl.engine.tokens import read

ROW = {"prompt": "say a", "response": "so\na", "answer": "a"}


class Parity(Reward):
    """Gives mixed groups to a model with random weights. A row that is `easy` is always solved."""

    uses = "parity"

    def score(self, rows, completions):
        return [float(row.get("easy") or sum(text.encode()) % 2) for row, text in zip(rows, completions, strict=True)]


def ids_of(text):
    return [tiny.VOCABULARY.index(letter) for letter in text]


def text_of(ids):
    return "".join(tiny.VOCABULARY[each] for each in ids)


def asked(question):
    """The ids of the tiny models' chat template around one user turn."""
    user, assistant = map(tiny.VOCABULARY.index, ("<user>", "<assistant>"))
    return [tiny.BOS, user, *ids_of(question), tiny.END, *ids_of("\n"), assistant]


def rollout(grade, text="x", chances=0.5, cut_off=False):
    """A token for each letter. `text` may be a length, and `chances` are the tokens' probabilities."""
    text = "x" * text if isinstance(text, int) else text
    chances = chances if isinstance(chances, list) else [chances] * len(text)
    grade = grade if isinstance(grade, Grade) else Grade.of(grade)
    return Rollout(Completion(ids_of(text), list(map(math.log, chances)), cut_off), text, grade)


def group(*rollouts, row=ROW, index=0, prefix=()):
    """Each rollout may be just its reward, or the arguments of `rollout`."""
    made = [
        it if isinstance(it, Rollout) else rollout(*it) if isinstance(it, tuple) else rollout(it) for it in rollouts
    ]
    return Group(row, asked(prompt_messages(row)[-1]["content"]), made, index, prefix)


def answering(prompt, *rollouts):
    return group(*rollouts, row=prompt.row, index=prompt.index, prefix=prompt.prefix)


def graded(stage, row, texts):
    """Rollouts with the grades that the stage gives these texts."""
    with grading(stage.grader()) as grade:
        return list(map(rollout, grade([Reply(row, text) for text in texts]), texts))


def preset(method, uses="rlvr", **options):
    usual = {} if uses == "recover" else {"data": "rows", "reward": "exact"}
    return Stage.model_validate({"uses": uses, "method": method} | usual | options).model_copy(deep=True)


class Training:
    """Starts a preset's parts. `script` gives the rollouts of each prompt that they go on to sample."""

    def __init__(self, stage, policy=None, rows=(ROW,), script=None, pass_rates=None, total_steps=400, **ctx):
        self.stage, self.policy, self.rows, self.script, self.pass_rates = stage, policy, rows, script, pass_rates
        self.step, self.total_steps, self.figures, self.calls = 0, total_steps, {}, []
        self.ctx = SimpleNamespace(reference=policy, note=lambda text: None, once=lambda name, work: work(), **ctx)
        self.learner, self.log, self._plan = SimpleNamespace(updates=0), self.figures.update, cache(self._make_plan)
        self._parts = find(stage, Part)
        for part in self._parts:
            part._training = self
        for part in self._parts:
            part.start()

    def keep(self, state):
        return state

    def random(self, *purpose):
        return Random(repr(purpose))

    def planned(self, step, alternative=0):
        return (plan := self._plan(alternative))[step % len(plan)]

    def sample(self, prompts, sampling, graded=True):
        self.calls += [(list(prompts), sampling)] if prompts else []
        return [answering(prompt, *self.script(prompt)) for prompt in prompts]

    def read(self, samples, value):
        return read(self.policy, Objective(self.stage.loss, teacher=self.stage.teacher.policy), samples, value)

    def grading(self, reward):
        def grade(replies):
            with grading(reward) as started:
                return started(replies)

        return grade

    def follower(self):
        return Weights.of(self.policy)

    def before_draw(self, step=0, prompts=None):
        self.step, draw = step, Draw(step, prompts or self.planned(step), self.stage.sampling())
        for part in self._parts:
            draw = part.before_draw(draw)
        return draw

    def after_draw(self, groups, draw=None):
        for part in self._parts:
            groups = part.after_draw(draw or Draw(self.step, [], self.stage.sampling()), groups)
        return groups

    def draw(self, step=0, prompts=None):
        """A whole step's groups, all from `script`."""
        draw = self.before_draw(step, prompts)
        return self.after_draw(self.sample(draw.prompts, draw.sampling), draw)

    def rewards(self, *groups):
        for shaping in self.stage.shaping:
            groups = shaping.shape(groups)
        return [each.reward for own in groups for each in own.rollouts]

    def samples(self, *groups):
        return self.stage.samples(self.stage.teacher.hint(groups) if self.stage.teacher else groups)

    def advantages(self, *groups):
        return [sample.advantage for sample in self.samples(*groups)]

    def _make_plan(self, seed):
        stage = self.stage
        prompts = [Prompt(row, stage.group_size, index) for index, row in enumerate(self.rows)]
        return stage.schedule.plan(
            prompts, self.pass_rates, Budget(stage.steps, stage.batch_size, stage.group_size, seed)
        )


def standardised(rewards):
    """GRPO's advantages."""
    mean = sum(rewards) / len(rewards)
    deviation = math.sqrt(sum((reward - mean) ** 2 for reward in rewards) / (len(rewards) - 1))
    return [(reward - mean) / (deviation + 1e-4) for reward in rewards]
