import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxmle as jm


class Rayleigh(jm.Distribution):
    scale: jax.Array | None = jm.parameter(jm.domains.positive)
    support = jm.domains.positive

    def log_prob(self, x):
        z = x / self.scale
        return jnp.log(z / self.scale) - z**2 / 2


def normals(weights, locs, scales, unit=1.0, offset=0.0):
    family = jm.Normal(np.multiply(locs, unit) + offset, np.multiply(scales, unit))
    return jm.Mixture(family, weights=weights)


def pairs(diagnosis):
    return np.argwhere(np.triu(diagnosis.split)).tolist()


def draws(seed, size, weights, locs, scales):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(weights), size, p=weights)
    return rng.normal(np.take(locs, labels), np.take(scales, labels))


F = [0.7, 0.3], [0, 1], [1, 2]
SWITCHED = [0.3, 0.7], [1, 0], [2, 1]
SPLIT = [0.7, 0.1, 0.2], [0, 1, 1], [1, 2, 2]
ZERO_WEIGHT = [0.7, 0.2999, 0.0001], [0, 1, 1], [1, 2, 2]
UNITS = [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e4)]


@pytest.mark.parametrize("units", UNITS)
def test_three_descriptions_of_one_mixture_are_mended(dtype, units):
    f = normals(*F, *units)
    for description in (SWITCHED, SPLIT, ZERO_WEIGHT):
        mixture = normals(*description, *units)
        assert jm.equivalent(mixture, f)
        assert jm.diagnose(mixture).effective_components == 2
        simple = jm.simplify(mixture)
        assert simple.num_components == 2
        jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-6), simple, f)


def test_a_diagnosis_says_what_is_wrong_and_what_to_do():
    switched, split, zero = (jm.diagnose(normals(*m)) for m in (SWITCHED, SPLIT, ZERO_WEIGHT))
    assert not switched.ordered and "canonicalize" in str(switched)
    assert pairs(split) == [[1, 2]] and not split.empty.any()
    assert "Components 1 and 2" in str(split) and "simplify" in str(split)
    assert zero.empty.tolist() == [False, False, True] and "Component 2 is empty" in str(zero)
    assert str(jm.diagnose(normals(*F))) == "No component is split or empty."


@pytest.mark.parametrize("units", UNITS)
def test_distinct_components_are_left_alone(units):
    mixture = normals([0.5, 0.499, 0.001], [0, 0.2, 0], [1, 1, 1.2], *units)
    assert jm.diagnose(mixture).effective_components == 3
    assert not jm.equivalent(normals(*F, *units), normals([0.69, 0.31], *F[1:], *units))


def test_the_tolerance_of_equivalent_is_the_total_variation():
    a, b = normals(*F), normals([0.7, 0.3], [0.1, 1], [1, 2])
    exact = 0.7 * (2 * stats.norm.cdf(0.05) - 1)
    assert jm.equivalent(a, b, tol=1.15 * exact) and not jm.equivalent(a, b, tol=0.85 * exact)


def test_equivalence_is_of_distributions_not_parameters():
    coins = jm.Mixture(jm.Bernoulli([0.2, 0.6]), weights=[0.5, 0.5])
    assert jm.equivalent(coins, jm.Bernoulli(0.4))
    assert not jm.equivalent(coins, normals(*F))


def test_near_twins_are_averaged_but_not_across_a_wrap():
    simple = jm.simplify(normals([0.7, 0.1, 0.2], [0, 1.03, 1], [1, 2, 2]))
    assert_allclose(simple.components.loc, [0, 1.01], rtol=1e-6)
    angles = jm.Mixture(jm.VonMises([-3.14, 3.14], 4.0), weights=[0.5, 0.5])
    assert_allclose(np.abs(jm.simplify(angles).components.loc), [3.14], rtol=1e-6)


@pytest.mark.parametrize(
    "family",
    [
        Rayleigh([3e5, 1e5, 3.001e5]),
        jm.Independent(jm.Bernoulli([[0.8, 0.3], [0.2, 0.3], [0.801, 0.3]])),
        jm.MultivariateNormal([[3, 0], [0, 0], [3, 0.001]], [[1, 0.5], [0.5, 1]]),
        jm.Regression(jm.Normal(scale=1.0), intercept=[3, 0, 3], coefficients=[[1], [2], [1]]),
    ],
    ids=lambda family: type(family).__name__,
)
def test_other_families(family):
    mixture = jm.Mixture(family, weights=[0.2, 0.5, 0.3])
    assert pairs(jm.diagnose(mixture)) == [[0, 2]]
    simple = jm.simplify(mixture)
    assert_allclose(simple.weights, [0.5, 0.5])
    assert jm.equivalent(simple, mixture)
    assert_allclose(jm.align(jm.canonicalize(mixture), mixture).weights, mixture.weights)


def test_regressions_are_compared_at_the_covariates():
    lines = jm.Regression(jm.Normal(scale=1.0), intercept=0.0, coefficients=[[1.0], [1.001]])
    mixture = jm.Mixture(lines, weights=[0.5, 0.5])
    assert pairs(jm.diagnose(mixture, covariates=np.linspace(0, 1, 20))) == [[0, 1]]
    assert pairs(jm.diagnose(mixture, covariates=np.linspace(0, 1e4, 20))) == []


def test_listed_components():
    low, high, decay = jm.Normal(0.0, 1.0), jm.Normal(5.0, 1.0), jm.Exponential(2.0)
    mixture = jm.Mixture([high, decay, low], weights=[0.2, 0.3, 0.5])
    assert_allclose(jm.canonicalize(mixture).weights, [0.5, 0.3, 0.2])
    aligned = jm.align(mixture, jm.Mixture([decay, low, high], weights=[0.4, 0.3, 0.3]))
    assert_allclose(aligned.weights, [0.3, 0.5, 0.2])
    assert aligned.components[0].rate == 2 and aligned.components[2].loc == 5
    simple = jm.simplify(jm.Mixture([high, decay, high], weights=[0.2, 0.3, 0.5]))
    assert_allclose(simple.weights, [0.3, 0.7])


@pytest.mark.parametrize("size", [3, 8])
def test_align_and_canonicalize_undo_permutations_under_vmap(size):
    rng = np.random.default_rng(size)
    locs, scales = 1e3 * np.arange(size), rng.uniform(1, 100, size)
    reference = normals(np.full(size, 1 / size), locs + rng.normal(0, 50, size), scales)
    orders = jnp.array([rng.permutation(size) for _ in range(6)])

    def undo(order):
        mixture = jax.tree.map(lambda leaf: leaf[order], normals(reference.weights, locs, scales))
        return jm.align(mixture, reference), jm.canonicalize(mixture), jm.diagnose(mixture)

    aligned, canonical, diagnosis = jax.jit(jax.vmap(undo))(orders)
    assert_array_equal(aligned.components.loc, np.tile(locs, (6, 1)))
    assert_array_equal(canonical.components.loc, np.tile(locs, (6, 1)))
    assert_array_equal(diagnosis.ordered, np.all(np.diff(orders) > 0, 1))


def test_the_data_confirm_exact_twins_without_a_refit():
    x = draws(0, 1000, *F)
    assert pairs(jm.diagnose(normals(*SPLIT), x)) == [[1, 2]]
    assert jm.diagnose(normals(*ZERO_WEIGHT), x).empty.tolist() == [False, False, True]
    assert jm.equivalent(jm.simplify(normals(*SPLIT), x), normals(*F))


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_the_data_find_a_fitted_component_too_many(unit):
    for seed in range(3):
        x = unit * draws(seed, 1000, [0.6, 0.4], [0, 5], [1, 1.5])
        three = jm.fit(jm.Mixture(jm.Normal(), 3), x).model
        diagnosis = jm.diagnose(three, x)
        assert diagnosis.effective_components == 2
        assert diagnosis.split.any() or diagnosis.empty.any()
        two = jm.simplify(three, x)
        assert_allclose(two.components.loc / unit, [0, 5], atol=0.25)
        assert jm.log_likelihood(two, x) > jm.log_likelihood(three, x) - 11


def test_the_data_keep_a_rare_component_and_drop_an_idle_one():
    x = np.r_[draws(0, 995, *F), 30 + np.linspace(-1, 1, 5)]
    rare = normals([0.7, 0.2999, 0.0001], [0, 1, 30], [1, 2, 1])
    assert jm.diagnose(rare).effective_components == 2
    assert jm.diagnose(rare, x).effective_components == 3
    idle = normals([0.5, 0.3, 0.2], [0, 1, 30], [1, 2, 1])
    assert jm.diagnose(idle, draws(0, 1000, *F)).empty.tolist() == [False, False, True]


def test_bad_arguments():
    f = normals(*F)
    with pytest.raises(TypeError, match="takes a Mixture"):
        jm.canonicalize(jm.Normal(0.0, 1.0))
    with pytest.raises(ValueError, match="no value for"):
        jm.diagnose(jm.Mixture(jm.Normal(), 2))
    with pytest.raises(ValueError, match="as many in each"):
        jm.align(f, normals(*SPLIT))
    with pytest.raises(ValueError, match="row 0"):
        jm.diagnose(normals(*SPLIT), np.r_[np.nan, draws(0, 999, *F)])
    with pytest.raises(TypeError, match="outside"):
        jax.jit(jm.simplify)(f)
