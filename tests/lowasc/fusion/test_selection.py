from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import sem
from sklearn.metrics import balanced_accuracy_score, log_loss

from lowasc.calibration import fit_temperature
from lowasc.combine import Combination
from lowasc.fusion.caution import estimate
from lowasc.fusion.search import Budget
from lowasc.fusion.selection import deal_folds, fused, select
from lowasc.metrics import macro_accuracy, macro_log_loss
from tests.lowasc.fusion.pools import random_pool


def random_budget(seed, systems):
    costs = np.random.default_rng(seed).integers(10, 60, (systems, 2)).astype(float)
    return Budget(costs, np.array([130.0, 150.0]))


def feasible(budget):
    count = len(budget.costs)
    subsets = (subset for size in range(1, count + 1) for subset in combinations(range(count), size))
    return [subset for subset in subsets if (budget.costs[list(subset)].sum(0) <= budget.limits).all()]


def brute_force(pool, targets, combination, budget):
    """Each feasible subset's log loss and accuracy."""
    outputs = {subset: fused([pool[index] for index in subset], combination) for subset in feasible(budget)}
    return {subset: (macro_log_loss(p, targets), macro_accuracy(p, targets)) for subset, p in outputs.items()}


def best_of(scores, objective):
    return min(scores, key=lambda s: (-round(scores[s][1], 9) if objective == "accuracy" else 0, scores[s][0]))


@pytest.mark.parametrize("objective", ["log-loss", "accuracy"])
@pytest.mark.parametrize("method", ["vote", "mean", "entropy"])
@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), systems=st.integers(1, 7))
def test_selection_equals_brute_force(method, objective, seed, systems):
    (pool, targets), budget = random_pool(seed, systems=systems), random_budget(seed, systems)
    scores = brute_force(pool, targets, Combination(method), budget)
    found = select(pool, targets, combination=Combination(method), objective=objective, budget=budget)

    assert found.exact and found.subsets_scored == len(scores)
    assert found.best.members == best_of(scores, objective)
    sizes = sorted(set(map(len, scores)))
    assert [choice.members for choice in found.by_size] == [
        best_of({subset: score for subset, score in scores.items() if len(subset) == size}, objective) for size in sizes
    ]
    cost = {subset: budget.costs[list(subset), 0].sum() for subset in scores}
    undominated = [s for s in scores if not any(cost[t] <= cost[s] and scores[t][0] < scores[s][0] for t in scores)]
    assert [choice.members for choice in found.front] == sorted(undominated, key=cost.get)
    for choice in (*found.by_size, *found.front):
        assert (choice.log_loss, choice.accuracy) == pytest.approx(scores[choice.members], abs=1e-5)


def test_scores_equal_scikit_learns():
    pool, targets = random_pool(0, systems=5)
    best = select(pool, targets, combination=Combination()).best
    mean = np.mean([pool[index] for index in best.members], axis=0)
    weights = 1 / np.bincount(targets)[targets]
    assert best.log_loss == pytest.approx(log_loss(targets, mean, sample_weight=weights), abs=1e-6)
    assert best.accuracy == pytest.approx(balanced_accuracy_score(targets, mean.argmax(1)))


def fit_without_gradients(members, targets):
    def loss(point):
        mean = np.tensordot(softmax(point[:-1]), members, 1)
        return macro_log_loss(softmax(np.log(mean) / np.exp(point[-1]), axis=1), targets)

    return minimize(loss, np.zeros(len(members) + 1), method="SLSQP").fun


@pytest.mark.parametrize("seed", range(3))
def test_weighted_selection_equals_brute_force_by_another_optimiser(seed):
    (pool, targets), budget = random_pool(seed, systems=5, clips=300), random_budget(seed, 5)
    losses = {
        subset: fit_without_gradients(np.array([pool[i] for i in subset]), targets) for subset in feasible(budget)
    }
    found = select(pool, targets, combination=Combination("weighted"), budget=budget)
    # A further member with next to no weight ties with the best subset, so losses are compared.
    assert found.exact and losses[found.best.members] == pytest.approx(min(losses.values()), abs=1e-3)
    outputs = fused([pool[index] for index in found.best.members], found.best.combination)
    assert macro_log_loss(outputs, targets) == pytest.approx(found.best.log_loss, abs=1e-5)
    assert found.best.log_loss == pytest.approx(min(losses.values()), abs=1e-3)


def test_a_few_clips_that_are_all_right_do_not_drive_the_temperature_to_zero():
    targets = np.arange(40) % 4
    found = select([0.6 * np.eye(4)[targets] + 0.1], targets, combination=Combination("weighted"))
    assert 0.2 < found.best.combination.temperature < 1


@pytest.mark.parametrize("method", ["mean", "entropy"])
@pytest.mark.parametrize("seed", range(3))
def test_the_beam_finds_the_exact_optimum_within_the_budget(method, seed):
    (pool, targets), budget = random_pool(seed, systems=18), random_budget(seed, 18)
    exact, beam = (
        select(pool, targets, combination=Combination(method), budget=budget, strategy=strategy)
        for strategy in ("exact", "beam")
    )
    assert not beam.exact and beam.exact_up_to == 1
    assert beam.best.members == exact.best.members


def test_weights_for_many_systems_beat_the_best_mean():
    (pool, targets), budget = random_pool(0, systems=16), random_budget(0, 16)
    mean, weighted = (select(pool, targets, combination=Combination(m), budget=budget) for m in ("mean", "weighted"))
    assert not weighted.exact and weighted.best.log_loss < mean.best.log_loss
    for choice in (*weighted.by_size, *weighted.front):
        assert (budget.costs[list(choice.members)].sum(0) <= budget.limits).all()


@pytest.mark.parametrize("method", ["mean", "weighted"])
def test_the_cross_validated_estimate_repeats_the_selection_without_each_fold(method):
    pool, targets = random_pool(1, systems=4)
    folds, held_out = deal_folds(targets, None), np.empty_like(pool[0])
    for fold in range(5):
        kept = folds != fold
        best = select([system[kept] for system in pool], targets[kept], combination=Combination(method)).chosen
        held_out[~kept] = fused([pool[index][~kept] for index in best.members], best.combination)
    found = select(pool, targets, combination=Combination(method))
    assert found.held_out_log_loss.value == pytest.approx(macro_log_loss(held_out, targets), abs=1e-3)


def test_cross_validation_is_not_flattered_by_guessers():
    generator = np.random.default_rng(0)
    pool, targets = list(generator.dirichlet(np.ones(4), (12, 200))), np.arange(200) % 4
    found = select(pool, targets, combination=Combination(), objective="accuracy")
    assert found.best.accuracy > 0.33 > 0.31 > found.held_out_accuracy.value


def test_a_group_stays_in_one_fold_and_each_fold_has_every_class():
    targets = np.arange(200) // 50
    folds = deal_folds(targets, [f"place {clip // 5}" for clip in range(200)])
    assert (folds.reshape(-1, 5) == folds[::5, None]).all()
    assert len(set(zip(folds.tolist(), targets.tolist(), strict=True))) == 20


def test_a_copy_of_a_member_is_not_added_and_ties_go_as_the_arg_max_gives_them():
    pool, targets = random_pool(2, systems=4)
    assert select([pool[0], pool[0]], targets, combination=Combination()).best.members == (0,)
    hard = [np.eye(4)[system.argmax(1)] for system in pool]
    for choice in select(hard, targets, combination=Combination(), objective="accuracy").by_size:
        assert choice.accuracy == pytest.approx(macro_accuracy(sum(hard[i] for i in choice.members), targets))


@pytest.mark.parametrize("method", ["mean", "weighted"])
def test_on_few_clips_the_choice_among_equals_is_as_good_as_their_mean(method):
    generator, targets, losses = np.random.default_rng(0), np.arange(520) % 10, []
    for _ in range(12):
        shared = 2.2 * np.eye(10)[targets] + 0.6 * generator.normal(size=(520, 10))
        pool = softmax(3 * (shared + generator.normal(size=(6, 520, 10))), axis=2)
        found = select(list(pool[:, :20]), targets[:20], combination=Combination(method))
        outputs = [fused(pool[list(one.members), 20:], one.combination) for one in (found.chosen, found.best)]
        losses.append([macro_log_loss(output, targets[20:]) for output in (pool[:, 20:].mean(0), *outputs)])
    mean, chosen, searched = np.mean(losses, axis=0)
    assert chosen < mean + 0.03 and (chosen < searched or method == "weighted")


@pytest.mark.parametrize("objective", ["log-loss", "accuracy"])
@pytest.mark.parametrize("method", ["vote", "mean", "weighted", "entropy"])
def test_misleading_systems_are_left_out(method, objective):
    pool, targets = random_pool(0, systems=6, clips=400)
    pool[1], pool[4] = pool[1][:, ::-1], pool[4][:, ::-1]
    found = select(pool, targets, combination=Combination(method), objective=objective)
    assert not {1, 4} & set(found.plain.members) and len(found.plain.members) > 1


def test_a_clear_gain_of_the_search_is_taken():
    targets = np.arange(2000) % 4
    pool = list(softmax(2 * np.eye(4)[targets] + 2 * np.random.default_rng(0).normal(size=(5, 2000, 4)), axis=2))
    pool[0] = np.mean(pool[1:3], axis=0)  # the best alone, and so large that nothing fits beside it
    budget = Budget(np.array([[4.0], [1], [1], [1], [1]]), np.array([4.0]))
    found = select(pool, targets, combination=Combination(), budget=budget)
    assert found.plain.members == (0,) and found.chosen == found.best != found.plain


def test_the_standard_error_is_that_of_the_groups_means():
    values, groups = np.random.default_rng(0).normal(size=60), np.arange(60) // 3
    found = estimate(values, np.full(60, 1 / 60), groups)
    assert (found.value, found.standard_error) == pytest.approx((values.mean(), sem(values.reshape(20, 3).mean(1))))


def test_the_estimate_allows_for_temperatures_set_on_the_same_clips():
    gaps = []
    for seed in range(30):
        (outputs,), targets = random_pool(seed, systems=1, clips=20)
        outputs = softmax(np.log(outputs) / fit_temperature(np.log(outputs), targets), axis=1)
        naive, repeated = (select([outputs], targets, combination=Combination(), calibrated=own) for own in ((), [0]))
        gaps.append(repeated.held_out_log_loss.value - naive.held_out_log_loss.value)
    assert np.mean(gaps) > 0.02
