"""Special functions whose values and derivatives stay accurate in float32."""

from jaxmle._numerics.special.bessel import log_i0e
from jaxmle._numerics.special.densities import (
    beta_log_density,
    binomial_log_mass,
    gamma_log_density,
    negative_binomial_log_mass,
    poisson_log_mass,
)
from jaxmle._numerics.special.deviance import (
    binomial_deviance,
    poisson_deviance,
)
from jaxmle._numerics.special.incomplete import (
    log_betainc,
    log_betaincc,
    log_gammainc,
    log_gammaincc,
    student_log_cdf,
    student_log_density,
    student_log_sf,
)
from jaxmle._numerics.special.logarithms import (
    bounded_exp,
    expm1_over,
    log1mexp,
    log1mexp_exp,
    log1p_over,
    log_ratio,
    log_sigmoid,
    xlog1py,
    xlogy,
)
from jaxmle._numerics.special.normal import log_ndtr
from jaxmle._numerics.special.rules import elementwise
from jaxmle._numerics.special.stirling import (
    log_beta_remainder,
    log_factorial_bend,
    log_factorial_remainder,
    log_gamma_ratio,
    log_minus_digamma,
    stirling_error,
)

__all__ = [
    "beta_log_density",
    "binomial_deviance",
    "binomial_log_mass",
    "bounded_exp",
    "elementwise",
    "expm1_over",
    "gamma_log_density",
    "log1mexp",
    "log1mexp_exp",
    "log1p_over",
    "log_beta_remainder",
    "log_betainc",
    "log_betaincc",
    "log_factorial_bend",
    "log_factorial_remainder",
    "log_gamma_ratio",
    "log_gammainc",
    "log_gammaincc",
    "log_i0e",
    "log_minus_digamma",
    "log_ndtr",
    "log_ratio",
    "log_sigmoid",
    "negative_binomial_log_mass",
    "poisson_deviance",
    "poisson_log_mass",
    "stirling_error",
    "student_log_cdf",
    "student_log_density",
    "student_log_sf",
    "xlog1py",
    "xlogy",
]
