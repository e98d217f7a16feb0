"""What a prior gains on held-out data when a covariance has too few rows behind it."""

import jax
import numpy as np

import jaxmle as jm

for prior, name in ((None, "maximum likelihood"), ({"probs": jm.Beta(2, 2)}, "Beta(2, 2) prior")):
    probs = jm.fit(jm.Bernoulli(), [1, 1, 1], prior=prior).model.probs
    print(f"Three heads in three tosses, {name}: P(heads) = {probs:.2f}")

rng = np.random.default_rng(0)
covariance = 0.5 ** np.abs(np.subtract.outer(np.arange(10), np.arange(10)))
train, held_out = (rng.multivariate_normal(np.zeros(10), covariance, (200, n)) for n in (20, 500))


@jax.jit
@jax.vmap
def held_out_scores(train, held_out):
    priors = (None, jm.NormalInverseWishart.from_data(train))
    models = [jm.fit(jm.MultivariateNormal(), train, prior=prior).model for prior in priors]
    return [model.log_prob(held_out).mean() for model in models]


mle, map_ = (scores.mean() for scores in held_out_scores(train, held_out))
print("\nHeld-out log-likelihood per row, for 20 training rows in 10 columns (200 repeats):")
print(f"  maximum likelihood {mle:.2f}, MAP {map_:.2f}, a gain of {map_ - mle:.2f}")
