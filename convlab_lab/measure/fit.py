"""One time for each case of a group, such that any two of them divide to those cases' ratio.

Medians will not do. A shared machine changes speed within a job, and two cases' medians can fall on different
sides of such a change. Samples that were taken next to each other share it, so the times are fitted to those.
"""

from collections.abc import Sequence

import numpy as np

from convlab_lab.stats import Series

MOST_PARTNERS = 64  # in a larger group, each case is held against the best sampled ones only
MOST_SAMPLES = 32  # of a case in a round
STEADIEST = 0.02  # of the typical variance, added to each, as a few rounds can agree by luck
PULL = 1e-9  # towards its median, for a case that shares no round with another


def _by_round(cases: Sequence[Series]) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's place and log time, by case, round and sample. NaN fills the gaps."""
    rounds = np.unique(np.concatenate([case.round for case in cases]))
    most = max(np.unique(case.round, return_counts=True)[1].max() for case in cases)
    step = -(-most // MOST_SAMPLES)
    places, logs = np.full((2, len(cases), len(rounds), most), np.nan)
    for index, case in enumerate(cases):
        by_time = np.lexsort((case.order, case.round))
        row = np.searchsorted(rounds, case.round[by_time])
        column = np.arange(len(row)) - np.searchsorted(row, row)
        places[index, row, column] = case.order[by_time]
        logs[index, row, column] = np.log(case.value[by_time])
    return places[..., ::step], logs[..., ::step]


def _medians(values: np.ndarray) -> np.ndarray:
    """Along the last axis, without the NaNs. np.nanmedian is far slower on many short rows."""
    ordered, counts = np.sort(values), np.isfinite(values).sum(-1, keepdims=True)
    middle = np.concatenate([np.maximum(counts - 1, 0) // 2, counts // 2], -1)
    return np.take_along_axis(ordered, middle, -1).mean(-1)


def _against(places: np.ndarray, logs: np.ndarray, partner: int) -> tuple[np.ndarray, np.ndarray]:
    """By case and round: the log ratio to the partner, paired as in stats.ratio, and the pairs' closeness."""
    distance = np.nan_to_num(np.abs(places[..., :, None] - places[partner][:, None, :]), nan=np.inf)
    theirs = np.broadcast_to(logs[partner], logs.shape)
    counts = np.isfinite(logs).sum(-1, keepdims=True)
    forth = logs - np.take_along_axis(theirs, distance.argmin(-1), -1)
    back = np.take_along_axis(logs, distance.argmin(-2), -1) - theirs
    pairs = [
        np.where(counts <= counts[partner], forth, np.nan),
        np.where(counts >= counts[partner], back, np.nan),
    ]
    closeness = [(1 / np.maximum(distance.min(axis), 1)).sum(-1) for axis in (-1, -2)]
    return _medians(np.concatenate(pairs, -1)), np.minimum(*closeness)


def _pair_means(ratios: np.ndarray, closeness: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each case against one partner: the mean over rounds, the weight of evidence, and the variance."""
    shared = closeness > 0
    rounds, known = shared.sum(1), np.where(shared, ratios, 0)
    means = known.sum(1) / np.maximum(rounds, 1)
    squares = (shared * (known - means[:, None]) ** 2).sum(1)
    # A round counts once for a case, however many cases are still in it.
    evidence = (closeness / np.maximum(shared.sum(0), 1)).sum(1)
    return means, evidence, np.where(rounds > 1, squares / np.maximum(rounds - 1, 1), np.nan)


def fitted_times(cases: Sequence[Series]) -> np.ndarray:
    """Least squares on the log ratio of every pair. A steady pair counts for more than an erratic one."""
    layouts = [[case.in_layout(n) for case in cases] for n in range(max(case.layouts for case in cases))]
    arranged = list(map(_by_round, layouts))
    means, evidence, variances = np.zeros((3, len(cases), len(cases)))
    for partner in np.argsort([-len(case.value) for case in cases], kind="stable")[:MOST_PARTNERS]:
        found = _pair_means(*np.mean([_against(*arrays, partner) for arrays in arranged], axis=0))
        means[:, partner], evidence[:, partner], variances[:, partner] = found
    typical = float(np.median(variances[variances > 0])) if (variances > 0).any() else 1.0
    weights = evidence / (np.nan_to_num(variances, nan=typical) / typical + STEADIEST)
    np.fill_diagonal(weights, 0)
    sums, weights = weights * means - (weights * means).T, weights + weights.T
    medians = np.log([[np.median(case.value) for case in layout] for layout in layouts]).mean(0)
    normal = np.diag(weights.sum(1)) - weights
    # Ratios leave the common level open. Adding 1 everywhere makes the corrections sum to zero.
    corrections = np.linalg.solve(normal + 1 + PULL * np.eye(len(cases)), sums.sum(1) - normal @ medians)
    return np.exp(medians + corrections)
