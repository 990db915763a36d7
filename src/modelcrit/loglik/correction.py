"""PSIS-LOO from draws of an approximation whose density is known (Magnusson et al. 2019).

One set of weights takes the draws to the posterior and leaves a unit out, and is smoothed once.
"""

import attrs
import numpy as np

from modelcrit.arrays import Array, IntArray
from modelcrit.base.limits import Resources
from modelcrit.base.logspace import log_sum_exp
from modelcrit.kernel.pointwise import PointwiseTerms, k_threshold, pointwise_terms
from modelcrit.kernel.psis import psis
from modelcrit.kernel.tail_fit import TailFit
from modelcrit.loglik.source import Block, Source

WORKING_COPIES = 4  # of a block, beyond the one that the pass allows for


class Correction:
    """From log posterior minus log approximation at each draw, up to a constant."""

    def __init__(self, log_ratios: Array) -> None:
        self.log_ratios = log_ratios
        smoothed = psis(log_ratios, cores=1)
        self.log_weights, self.pareto_k = smoothed.log_weights, float(smoothed.pareto_k)
        self.works = self.pareto_k < k_threshold(len(log_ratios))

    def score(
        self, source: Source, resources: Resources, units: IntArray | None = None
    ) -> PointwiseTerms:
        """The terms of all the units, or of some. lppd is corrected too, so penalties are positive."""
        parts = source.map(_score_block, self, resources, title="Correcting units", units=units)
        return PointwiseTerms.concatenate(part for block in parts for part in block)


def _score_block(correction: Correction, block: Block) -> list[PointwiseTerms]:
    pieces = np.array_split(block.loglik, min(WORKING_COPIES, len(block.units)), axis=2)
    return [_corrected(correction, piece) for piece in pieces]


def _corrected(correction: Correction, loglik: Array) -> PointwiseTerms:
    plain = pointwise_terms(loglik, 1.0, 1)
    terms = loglik.reshape(-1, loglik.shape[2]).astype(float)
    smoothed = psis(correction.log_ratios[:, None] - terms, cores=1)
    elpd = log_sum_exp(smoothed.log_weights + terms, axis=0)
    errors = np.exp(smoothed.log_weights + terms - elpd) - np.exp(smoothed.log_weights)
    flat = plain.tail_fit == TailFit.FLAT
    return attrs.evolve(
        plain,
        lppd=np.where(
            flat, plain.lppd, log_sum_exp(correction.log_weights[:, None] + terms, axis=0)
        ),
        elpd_loo=np.where(flat, plain.lppd, elpd),
        pareto_k=np.where(flat, -np.inf, smoothed.pareto_k),
        ess=smoothed.ess,
        mcse=np.sqrt(np.log1p(np.square(errors).sum(axis=0))),
        tail_fit=np.where(flat, TailFit.FLAT, TailFit.FITTED).astype(np.int8),
    )
