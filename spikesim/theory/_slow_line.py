"""A short cut along the line orthogonal to the spike.

Where the flow crawls along that line it is one-dimensional, so only its direction matters. Explicit
steps there would be as many as the ratio of the fast and slow rates, which has no bound.
"""

import numpy as np
from numpy.typing import NDArray

from ._landscape import Landscape
from ._law import Reals
from ._roots import clustered


class SlowLine:
    def __init__(self, landscape: Landscape) -> None:
        self.law = law = landscape.law
        self.places = places = clustered()
        alpha, beta = landscape.slopes(landscape.at(law.eta2 * places, -law.eta1 * places))
        heading = (-np.sign(beta) * (np.abs(beta) > landscape.resolution)).astype(int)
        pull = alpha * np.abs(places)
        slow = np.abs(beta) * law.eta2 < 0.02 * law.lam * pull
        straight = np.abs(beta) * (1 + law.lam) * law.eta1**2 < 0.1 * law.eta2 * pull
        self.crawls = slow & straight & (np.abs(places) < 0.99)
        origin_rests = abs(landscape.slopes(landscape.at(0.0, 0.0))[1]) <= landscape.resolution
        # From each place: where the crawl ends, and whether that is a fixed point.
        self.exits, self.rests = np.arange(len(places)), self.crawls & (heading == 0)
        for way in 1, -1:
            for at in np.flatnonzero(self.crawls & (heading == way))[::-way].tolist():
                blocked = origin_rests and places[at] * places[at + way] < 0
                if heading[at + way] == way and not blocked:
                    self.exits[at], self.rests[at] = self.exits[at + way], self.rests[at + way]
                else:
                    self.rests[at] = True

    def slide(self, state: Reals) -> NDArray[np.bool_]:
        """Move the crawling columns (m₁, m₂, q) on, in place, and tell which have come to rest."""
        law = self.law
        along = law.eta2 * state[0] - law.eta1 * state[1]
        across = np.abs(law.eta1 * state[0] + law.eta2 * state[1])
        # Close enough that falling on the line changes the covariance of u and w but little.
        close = (across < 0.04 * np.abs(along)) & (
            (1 + law.lam) * law.eta1 * across < 0.2 * law.eta2 * np.abs(along)
        )
        members = np.flatnonzero(close)
        nearest = np.searchsorted((self.places[1:] + self.places[:-1]) / 2, along[members])
        members, nearest = members[self.crawls[nearest]], nearest[self.crawls[nearest]]
        place = self.places[self.exits[nearest]]
        state[:, members] = law.eta2 * place, -law.eta1 * place, np.sqrt(1 - place * place)
        resting = np.zeros(state.shape[1], bool)
        resting[members] = self.rests[nearest]
        return resting
