"""Each method's loss, in value and gradient, against its published formula in plain torch."""

import math
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import logsigmoid

import tiny
from pawl import Completion, Draw, Grade, Group, Rollout, Sample, Sampling, Stage
from pawl.engine import Objective, Weights, accumulate
from pawl.engine import policy as policy_module

TEMPERATURE, LENGTH_CAP = 0.7, 16
RATIOS = [1.1, 0.5, 1.25, 2.0, 0.9, 4.0, 0.75, 7.0, 1.0, 0.3]


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """A reference, a teacher or an average, with weights of its own."""
    return tiny.build(tmp_path_factory.mktemp("other"), initializer_range=0.13)


@pytest.fixture
def rig(model_folder, other):
    return Rig(model_folder(), other)


class Rig:
    """The same weights twice: in the engine, and as `transformers` runs them."""

    def __init__(self, folder, other):
        self.policy, self.plain = tiny.policy(folder), tiny.plain_model(folder)
        self.other, self.plain_other = tiny.policy(other), tiny.plain_model(other).requires_grad_(False)
        self.policy.micro_batch_tokens = 20

    def lp(self, sample):
        return tiny.plain_chosen(self.plain, sample, TEMPERATURE)

    def other_lp(self, sample):
        return tiny.plain_chosen(self.plain_other, sample, TEMPERATURE)

    def distributions(self, sample):
        """The student's and the teacher's log-probabilities."""
        student = tiny.plain_log_probs(self.plain, sample, TEMPERATURE)
        return student, tiny.plain_log_probs(self.plain_other, sample.teacher_view, TEMPERATURE)

    def moved(self, sample, ratios=RATIOS):
        """As if each target had become so many times likelier since it was sampled."""
        return replace(sample, old_log_probs=(self.lp(sample) - tensor(ratios[: sample.length]).log()).tolist())

    def ratio(self, sample):
        return (self.lp(sample) - tensor(sample.old_log_probs)).exp()

    def check(self, loss, batch, expected, **more):
        objective = Objective(loss, self.other, TEMPERATURE, self.other, LENGTH_CAP, **more)
        figures = accumulate(self.policy, batch, objective)
        found = torch.cat([weight.grad.flatten() for weight in self.policy.model.parameters()])
        slopes = torch.autograd.grad(expected, list(self.plain.parameters()), retain_graph=True)
        wanted = torch.cat([each.flatten() for each in slopes])
        assert (found - wanted).norm() / wanted.norm() < 1e-4
        assert figures["loss"] == pytest.approx(expected.item(), rel=1e-4, abs=1e-6)
        return figures


def tensor(values):
    return torch.tensor(values, device=tiny.DEVICE)


def ids(count, seed):
    return random.Random(seed).choices(range(7, len(tiny.VOCABULARY)), k=count)


def response(length, seed, advantage=0.0, correct=None, group=0, hinted=False):
    targets = ids(length, 100 + seed)
    view = Sample.of(ids(9, 200 + seed), targets) if hinted else None
    sample = Sample.of(ids(5 + group, group), targets)
    return replace(sample, advantage=advantage, correct=correct, group=group, teacher_view=view)


def stage(method, uses="rlvr", **options):
    reward = {} if uses == "prefer" and method != "scpo" else {"reward": "exact"}
    return Stage.model_validate({"uses": uses, "data": "rows", "method": method, **reward, **options})


def running(part, **training):
    part._training = SimpleNamespace(keep=lambda state: state, **training)
    part.start()
    return part


def token_mean(losses):
    return torch.cat(list(losses)).mean()


def ppo(ratio, advantage, low=0.2, high=0.28):
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - low, 1 + high) * advantage)


def kl(p, q):
    return (p * (p / q).log()).sum(-1)


def sdpo(rig, sample):
    """Jensen-Shannon on the student's top 100 tokens and the tail, times the capped ratio."""
    student, teacher = (each.double().softmax(-1) for each in rig.distributions(sample))
    top = student.topk(100).indices
    s, t = (each.gather(-1, top) for each in (student, teacher))
    s, t = (torch.cat([each, 1 - each.sum(-1, keepdim=True)], -1) for each in (s, t))
    return (kl(t, (s + t) / 2) + kl(s, (s + t) / 2)) / 2 * rig.ratio(sample).detach().clamp(max=2)


def test_gppo_keeps_a_bounded_gradient_where_ppo_clips(rig):
    def loss(sample):
        r, a = rig.ratio(sample), sample.advantage
        if a >= 0:
            return -a * torch.where(r > 1.28, 1.28 * r / r.detach(), r)
        return (-a * torch.where(r < 0.8, 0.8 * r / r.detach(), r)).clamp(max=-3 * a)

    given = [(10, 0, 1.0, True), (9, 1, -0.5, False), (4, 2, 0.0, True), (6, 3, 0.0, False)]
    batch = [rig.moved(response(*each)) for each in given]
    likelihood = token_mean(rig.lp(sample) for sample in batch if sample.correct)
    rig.check(stage("gppo").loss, batch, token_mean(map(loss, batch)) - 0.1 * likelihood)


@pytest.mark.parametrize(("options", "kept"), [({}, 0), ({"loss": {"vetoes": "suffix"}}, 3)])
def test_mu_grpo_vetoes_only_bad_responses_with_a_trigger(rig, options, kept):
    triggered, close = [1.1, 2.0, 5e-5, 0.9, 1.5, 5e-5, 7.0], [1.1, 2.0, 2e-4, 0.9, 7.0, 0.5, 4.5]
    given = [(0.7, triggered), (-0.5, close), (-1.0, triggered), (1.0, close), (0.0, triggered)]
    batch = [rig.moved(response(7, seed, advantage), ratios) for seed, (advantage, ratios) in enumerate(given)]
    losses = [ppo(rig.ratio(sample), sample.advantage, low=1, high=4) for sample in batch]
    losses[2] = losses[2] * tensor([1] * kept + [0] * (7 - kept))
    assert rig.check(stage("mu_grpo", **options).loss, batch, token_mean(losses))["vetoed"] == pytest.approx(1 / 5)


def test_sat_tightens_the_bound_of_the_tokens_that_drifted_furthest(rig):
    drifts = [[0.23, -0.21, 0.18, 0.05] + [0.01] * 17, [-0.22, 0.2, -0.18, 0.19] + [-0.02] * 16]
    batch = [rig.moved(response(len(d), at, 1 - 1.5 * at), list(map(math.exp, d))) for at, d in enumerate(drifts)]
    q = 0.19  # The 37th of 41. Plain PPO would clip none of them.
    losses = []
    for sample, d in zip(batch, map(tensor, drifts), strict=True):
        k = torch.where(d.abs() > q + 1e-6, 1 / (1 + (d / q) ** 2), 1)
        losses.append(ppo(rig.ratio(sample), sample.advantage, 0.2 * k.where(d < 0, 1), 0.28 * k.where(d > 0, 1)))
    figures = rig.check(stage("sat").loss, batch, token_mean(losses))
    assert (figures["drift"], figures["clipped"]) == pytest.approx((q, 2 / 41), rel=1e-3)


def trailing(rig):
    learner = SimpleNamespace(objective=SimpleNamespace(temperature=TEMPERATURE))
    weights, average = Weights.of(rig.policy), Weights.of(rig.other)
    return running(stage("ppo_ewma").loss, learner=learner, weights=lambda: weights, follower=lambda: average)


def test_ppo_ewma_clips_around_the_average_and_masks_what_is_far_from_the_sampler(rig):
    weights, batch, losses = tensor([1.0, 0.45, 0.55, 1.9, 2.1, 1.3, 0.8, 1.0, 1.2, 0.7]), [], []
    for sample in (response(10, 0, 1.0), response(10, 1, -0.5), response(10, 2, 0.0)):
        proximal = rig.other_lp(sample)
        sampled = (proximal - weights.log()).tolist()
        batch.append(replace(sample, sampled_log_probs=sampled, old_log_probs=sampled))
        losses.append(
            weights * (weights >= 0.5) * (weights <= 2) * ppo((rig.lp(sample) - proximal).exp(), sample.advantage)
        )
    figures = rig.check(trailing(rig), batch, token_mean(losses))
    assert figures["masked"] == pytest.approx(0.2)
    assert 0 < figures["clipped"] < 1


@pytest.mark.parametrize(("lag", "masked", "decay"), [(3, 0.0, 0.6), (1, 0.09, 1 / 3), (0, 0.0, 0.0), (3, 0.11, 0.0)])
def test_ppo_ewma_decays_with_the_lag_and_resets_when_much_is_masked(rig, lag, masked, decay):
    trailing(rig).after_step({"staleness": lag, "masked": masked})
    for found, before, now in zip(
        *(it.parameters() for it in (rig.other.model, rig.plain_other, rig.plain)), strict=True
    ):
        torch.testing.assert_close(found, decay * before + (1 - decay) * now)


def drpo(rig, ratio=None):
    """Two mixed groups, one of them with an ungraded rollout, and two groups of one kind."""
    grades = [[True, False, True, False], [True, True], [False, None, True], [False, False]]
    lengths = iter([3, 8, 5, 2, 4, 6, 7, 3, 9, 2, 5])
    groups = [
        [response(next(lengths), 10 * group + at, correct=each, group=group) for at, each in enumerate(own)]
        for group, own in enumerate(grades)
    ]
    gains = []
    for group in groups[::2]:
        good, bad = ([each for each in group if each.correct is kind] for kind in (True, False))
        u = tensor([math.exp((1 - each.length / LENGTH_CAP) / 0.1) for each in good])
        s_good, s_bad = (torch.stack([rig.lp(each).mean() for each in kind]) for kind in (good, bad))
        gains.append((u * s_good).sum() / u.sum() - 10 * (s_bad / 10).exp().mean().log())
    batch, expected = [sample for group in groups for sample in group], -sum(gains) / len(groups)
    if ratio:
        batch = [rig.moved(sample, [ratio] * sample.length) for sample in batch]
        k = token_mean(tensor(sample.old_log_probs) - rig.lp(sample) for sample in batch)
        expected = expected + max(0, 1000 * (-math.log(ratio) - 1e-4)) * k
    built = stage("drpo", max_tokens=LENGTH_CAP)
    return running(built.loss, stage=built), batch, expected


@pytest.mark.parametrize(("ratio", "penalised"), [(None, False), (1.01, False), (0.99995, False), (0.99, True)])
def test_drpo_weighs_correct_rollouts_by_length_and_penalises_a_kl_over_the_limit(rig, ratio, penalised):
    assert ("kl/loss" in rig.check(*drpo(rig, ratio))) == penalised


def preference(rig, method="rpo", beta=0.1, nll=0.2, weights=None):
    batch, losses = [], []
    for group, lengths in enumerate([(9, 4), (3, 11), (6, 1)]):
        pair = [response(length, 2 * group + side, group=group) for side, length in enumerate(lengths)]
        chosen, rejected = ((rig.lp(each) - rig.other_lp(each)).sum() for each in pair)
        loss = -logsigmoid(beta * (chosen - rejected)) - nll * rig.lp(pair[0]).mean()
        losses.append(weights[group] * loss if weights else loss)
        batch += [each.noting(confidence=weights[group]) for each in pair] if weights else pair
    return stage(method, "prefer").loss, batch, torch.stack(losses).mean()


def test_scpo_weighs_each_pair_by_its_lead_in_votes(rig):
    rig.check(*preference(rig, "scpo", beta=0.5, nll=1, weights=[7 / 8, 3 / 8, 4 / 8]))


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
@pytest.mark.parametrize("case", [drpo, preference])
def test_group_losses_do_not_depend_on_the_split(model_folder, other, monkeypatch, architecture, case):
    rig, splits = Rig(model_folder(architecture), other), set()
    assert rig.policy.packed == (architecture == "llama")
    loss, batch, expected = case(rig)
    for budget, chunk in [(1, 1000), (60, 1), (10_000, 7), (10_000, 1000)]:
        monkeypatch.setitem(policy_module.LOGITS_PER_CHUNK, tiny.DEVICE, chunk * len(tiny.VOCABULARY))
        rig.policy.micro_batch_tokens = budget
        splits.add(len(rig.policy.micro_batches(batch, whole_groups=True)))
        rig.check(loss, batch, expected)
    assert {1, len({sample.group for sample in batch})} <= splits


def test_sdpo_weighs_each_token_by_its_ratio_and_the_samplers_both_capped(rig):
    weights, batch = tensor([0.5, 3.0, 1.5, 2.5, 1.0, 0.8, 1.0, 1.2]), []
    for sample in (rig.moved(response(length, length, hinted=True)) for length in (8, 3, 6)):
        sampled = tensor(sample.old_log_probs) - weights[: sample.length].log()
        batch.append(replace(sample, sampled_log_probs=sampled.tolist()))
    expected = token_mean(sdpo(rig, sample) * weights[: sample.length].clamp(max=2) for sample in batch)
    rig.check(stage("sdpo", "distill").loss, batch, expected)


def test_opsd_caps_each_vocabulary_entrys_term(rig):
    batch = [response(length, length, hinted=True) for length in (8, 3, 6)]
    terms = torch.cat([teacher.exp() * (teacher - student) for student, teacher in map(rig.distributions, batch)])
    assert terms.max() > 0.05
    rig.check(stage("opsd", "distill").loss, batch, terms.clamp(max=0.05).sum(-1).mean())


@pytest.mark.parametrize(("step", "share"), [(0, 0.5), (50, 0.575), (900, 0.8)])
def test_beta_opsd_credits_each_token_with_the_discounted_lead_of_the_blend(rig, step, share):
    def loss(sample):
        (student, teacher), lp, length = rig.distributions(sample), rig.lp(sample), sample.length
        blend = ((1 - share) * student + share * teacher).log_softmax(-1)
        d = (blend[range(length), sample.targets] - lp).tolist()
        papers = -lp * tensor([sum(0.99 ** (k - t) * d[k] for k in range(t, length)) for t in range(length)])
        return papers - papers.detach() - tensor(d)  # Its slope, at the value of the distance to the blend.

    batch = [response(length, length, hinted=True) for length in (12, 1, 6)]
    rig.check(running(stage("beta_opsd", "distill").loss, step=step), batch, token_mean(map(loss, batch)))


def routed(rig):
    """The first two are wrong and have a hint. The others lack one or the other, or a grade."""
    given = [(8, -0.5, False, True), (4, 0.0, False, True), (10, 1.0, True, True), (6, -0.7, False, False)]
    given += [(5, 0.6, True, False), (3, 0.0, None, True)]
    return [
        rig.moved(response(length, seed, advantage, correct, hinted=hinted))
        for seed, (length, advantage, correct, hinted) in enumerate(given)
    ]


def test_srpo_distils_wrong_rollouts_most_where_the_teacher_is_sure(rig):
    batch = routed(rig)
    teacher = torch.cat([rig.distributions(sample)[1] for sample in batch[:2]])
    weights = (teacher.exp() * teacher).sum(-1).exp()
    taught = torch.cat([sdpo(rig, sample) for sample in batch[:2]]) * weights / weights.mean()
    rewarded = [ppo(rig.ratio(sample), sample.advantage) for sample in batch[2:]]
    rig.check(stage("srpo").loss, batch, token_mean([taught, *rewarded]))


def test_h2sd_gives_wrong_rollouts_the_plain_reverse_kl(rig):
    batch = routed(rig)
    taught = [kl(student.exp(), teacher.exp()) for student, teacher in map(rig.distributions, batch[:2])]
    rewarded = [ppo(rig.ratio(sample), sample.advantage) for sample in batch[2:]]
    rig.check(stage("h2sd").loss, batch, token_mean([*taught, *rewarded]))


def graded(rewards, row=None):
    rollouts = [Rollout(Completion(ids(4, at), [-5.0] * 4), "", Grade.of(each)) for at, each in enumerate(rewards)]
    return Group(row or {}, ids(5, 0), rollouts)


@pytest.mark.parametrize(("earlier", "now"), [(0, 1), (3, 5), (8, 7)])
def test_drift_weighs_both_routes_by_the_prompts_record(rig, earlier, now):
    loss = running(stage("drift").loss, step=20)
    for step, successes in ((17, earlier), (20, now)):
        (group,) = loss.after_draw(Draw(step, [], Sampling(4)), [graded([1] * successes + [0] * (8 - successes))])
    batch = [sample.noting(**group.rollouts[0].columns) for sample in routed(rig)]

    successes, n = 0.85**3 * earlier + now, 0.85**3 * 8 + 8
    p = n / (n + 8) * (successes + 1) / (n + 2) + 0.5 * 8 / (n + 8)
    hard, easy = 1 / (1 + math.exp((p - 0.3) / 0.08)), 1 / (1 + math.exp((0.7 - p) / 0.08))
    shares = tensor([hard, (1 - hard) * (1 - easy), easy])
    hard, mid, easy = shares / shares.sum()
    boost = (rig.lp(batch[2]).detach() - rig.other_lp(batch[2].teacher_view) - 0.2).relu().exp().clamp(max=2)
    assert {1, 2} < set(boost.tolist())
    taught = [sdpo(rig, sample) * (hard + 0.35 * easy) for sample in batch[:2]]
    rewarded = [ppo(rig.ratio(sample), sample.advantage) for sample in batch[2:]]
    rewarded[0] = rewarded[0] * (0.3 * hard + mid + 0.05 * easy) * (1 + mid * (boost - 1))
    rig.check(loss, batch, token_mean([*taught, *rewarded]))


def test_drift_warms_up_by_distilling_every_rollout_with_a_hint(rig):
    batch = [sample for sample in routed(rig) if sample.teacher_view]
    rig.check(running(stage("drift").loss, step=0), batch, token_mean(sdpo(rig, sample) for sample in batch))


@pytest.mark.parametrize("stale", [False, True])
def test_hapo_learns_the_demonstration_without_a_ratio(rig, stale):
    built, group = stage("hapo"), graded([0.2, 0.0, 0.2, 0.2], {"prompt": "say a", "response": "abc"})
    group = group.changed(lambda rollout: replace(rollout, stale=stale))
    exploration = running(built.exploration[0], policy=rig.policy, log=lambda figures: None)
    batch = built.samples(exploration.after_draw(Draw(0, [], Sampling(4)), [group]))
    assert batch[1].targets == [*map(tiny.VOCABULARY.index, "abc"), tiny.END]

    losses = []
    for sample, advantage in zip(batch, [-0.2 / 0.4001, 0.6 / 0.4001, -0.2 / 0.4001, -0.2 / 0.4001], strict=True):
        lp = rig.lp(sample)
        if sample is batch[1]:
            losses.append(-advantage * (lp - lp.detach() + 1))  # The slope of -A * lp, and the value that PPO logs.
        else:
            old = -5.0 if stale else lp.detach()
            losses.append(ppo((lp - old).exp(), advantage) * (1 if stale else (old + 5).exp().clamp(max=2)))
    rig.check(built.loss, batch, token_mean(losses))


@pytest.mark.parametrize(
    ("options", "eta", "f"),
    [
        ({}, 0.1, lambda u: u * u.log() - (u + 1) * ((u + 1) / 2).log()),
        ({"anchor": {"uses": "mastered", "divergence": "forward_kl", "weight": 0.03}}, 0.03, lambda u: -u.log()),
    ],
)
def test_dph_holds_mastered_responses_near_their_starting_probabilities(rig, options, eta, f):
    built, groups = stage("dph", **options), [graded([0, 1]), graded([1, 1]), graded([0, 0])]
    ctx = SimpleNamespace(once=lambda name, make: make(), note=lambda text: None, sample=lambda *_: groups)
    state = {"rows": [{}] * 3, "pass_rates": [1] * 3, "learner": SimpleNamespace(updates=0)}
    anchor = running(
        built.anchor[0], ctx=ctx, stage=built, policy=rig.other, random=lambda *_: random.Random(0), **state
    )

    stored = [Sample.of(ids(5, 0), ids(4, seed)) for seed in (1, 0)]
    u = torch.cat([tiny.plain_chosen(rig.plain, s) - tiny.plain_chosen(rig.plain_other, s) for s in stored]).exp()
    batch = [rig.moved(response(8, 0, 1.0)), rig.moved(response(5, 1, -1.0))]
    expected = token_mean(ppo(rig.ratio(sample), sample.advantage) for sample in batch) + eta * f(u).mean()
    rig.check(built.loss, batch, expected, extensions=[anchor.extend])
