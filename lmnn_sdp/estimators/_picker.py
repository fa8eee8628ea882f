"""How `MetricClassifier` walks through scalings, programs, strengths and votes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lmnn_sdp._types import Floats, Ints
from lmnn_sdp.classify._nearest import all_distances, strips
from lmnn_sdp.classify.ridge import RidgeVote
from lmnn_sdp.classify.votes import soft_shares
from lmnn_sdp.selection.search import UNCHANGED, Search, Setting

# Bandwidths are shares of the typical squared distance between rows.
VOTES: dict[str, dict[str, Sequence[float]]] = {
    "ridge": {
        "ridge": (30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.01, 0.001),
        "bandwidth": (16.0, 4.0, 1.0, 0.25, 0.06, 0.015),
    },
    "soft": {"bandwidth": tuple(2.0**-power for power in range(13))},
}
FIRST_VOTES: dict[str, Setting] = {
    "ridge": {"rule": "ridge", "bandwidth": 1.0, "ridge": 0.3},
    "soft": {"rule": "soft", "bandwidth": 2.0**-5},
}
VOTE_NAMES = ("rule", "bandwidth", "ridge")
STRENGTHS = (100.0, 10.0, 1.0, 0.1, 0.01, 0.001)
FIRST_STRENGTH = 1.0
# A learned metric, or another rule, must gain this many standard errors.
STANDARD_ERRORS = 1.0


@dataclass
class Electorate:
    """Training rows and queries in one learned space, with what their votes share."""

    Z: Floats
    codes: Ints
    n_classes: int
    queries: Floats

    @cached_property
    def unit(self) -> float:
        return typical_distance(self.Z)

    @cached_property
    def ridge(self) -> RidgeVote:
        return RidgeVote(self.Z, self.codes, self.n_classes)

    @cached_property
    def voters(self) -> Ints:
        return self.ridge.voters(self.queries)

    def shares(self, vote: Setting, coefficients: Floats | None) -> Floats:
        """Without `coefficients`, a ridge vote is among each query's nearest rows."""
        queries, bandwidth = self.queries, vote["bandwidth"] * self.unit
        if vote["rule"] == "soft":
            blocks = (all_distances(queries[b], self.Z) for b in strips(len(queries), len(self.Z)))
            return np.vstack(
                [soft_shares(D, self.codes, self.n_classes, bandwidth) for D in blocks]
            )
        if coefficients is None:
            scores = self.ridge.local_scores(queries, self.voters, bandwidth, vote["ridge"])
        else:
            scores = self.ridge.scores(queries, bandwidth, coefficients)
        return self.ridge.shares(scores)

    def coefficients(self, vote: Setting, local: bool) -> Floats | None:
        if local or vote["rule"] != "ridge":
            return None
        return self.ridge.coefficients(vote["bandwidth"] * self.unit, vote["ridge"])


def typical_distance(Z: Floats) -> float:
    """About the squared distance between two rows, whatever a few far ones do."""
    squares = ((Z - np.median(Z, axis=0)) ** 2).sum(axis=1)
    return 2 * float(np.median(squares[squares > 0])) if squares.any() else 1.0


def pick(
    search: Search,
    scalings: Sequence[str],
    programs: Sequence[Setting],
    strengths: Sequence[float],
    rules: Sequence[str],
) -> tuple[Setting, Setting]:
    """The best setting with a learned metric, and the best with an unchanged one."""
    plain = _tuned_vote(search, UNCHANGED | {"scaling": scalings[0]} | FIRST_VOTES[rules[0]])
    plain = _tuned_vote(search, search.least(plain | {"scaling": name} for name in scalings))
    first = FIRST_STRENGTH if len(strengths) > 1 else strengths[0]
    start = {"scaling": plain["scaling"], "regularization": first} | vote_of(plain)
    best = search.least(start | program for program in programs)
    best = _tuned_vote(
        search, search.descend(_tuned_vote(search, best), "regularization", strengths)
    )
    return _best_rule(search, best, rules), _best_rule(search, plain, rules)


def vote_of(setting: Setting) -> Setting:
    return _part(setting, VOTE_NAMES.__contains__)


def metric_of(setting: Setting) -> Setting:
    return _part(setting, lambda name: name not in VOTE_NAMES)


def _part(setting: Setting, keep: Callable[[str], bool]) -> Setting:
    return {name: value for name, value in setting.items() if keep(name)}


def _tuned_vote(search: Search, setting: Setting) -> Setting:
    before = None
    while setting != before:
        before = setting
        for name, values in VOTES[setting["rule"]].items():
            setting = search.descend(setting, name, values)
    return setting


def _best_rule(search: Search, setting: Setting, rules: Sequence[str]) -> Setting:
    for rule in rules[1:]:
        other = _tuned_vote(search, metric_of(setting) | FIRST_VOTES[rule])
        setting = other if search.gains(other, setting, STANDARD_ERRORS) else setting
    return setting
