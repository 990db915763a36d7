"""What the sampler must tell about its draws."""

import numpy as np

from modelcrit.arrays import Array
from modelcrit.errors import listing
from modelcrit.inference.mcmc.goal import MOST_R_HAT, Chains, Goal
from modelcrit.inference.mcmc.target import Target
from modelcrit.inference.optimise import Maximum


def doubts(target: Target, chains: Chains, goal: Goal) -> tuple[str, ...]:
    """Reasons not to trust the draws."""
    if chains.meet(goal):
        return ()
    return (
        f"The sampler spent its budget of {target.budget:,} evaluations and reached R-hat "
        f"{chains.r_hat:.3f} and ESS {chains.ess:,.0f}, for a goal of {MOST_R_HAT} and "
        f"{goal.ess:,.0f}. Check that the posterior is proper and every parameter identified, "
        "reparameterise (non-centred, for a hierarchical model), raise n_draws, which raises the "
        "budget, or use PyMC or Stan.",
    )


def notes(target: Target, chains: Chains, modes: list[Maximum]) -> tuple[str, ...]:
    return ()
