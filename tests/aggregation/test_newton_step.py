import hashlib

import numpy as np

from peerd.aggregation.newton.derivatives import Derivatives
from peerd.aggregation.newton.fit import advance
from peerd.aggregation.newton.sweep import solve
from peerd.task.inputs import TableInput
from peerd.task.linear import Design


def test_the_sweep_inverts_and_gives_these_bits_on_any_cpu():
    rows = np.arange(60 * 12).reshape(60, 12) ** 3 % 101
    information, gradient = (rows.T @ rows).astype(float), np.arange(12.0)
    solution = solve(information, gradient, range(12))
    np.testing.assert_allclose(solution.inverse, np.linalg.inv(information), 1e-9)
    np.testing.assert_allclose(solution.step, np.linalg.solve(information, gradient), 1e-9)
    bits = solution.inverse.tobytes() + solution.step.tobytes()
    assert hashlib.sha256(bits).hexdigest()[:16] == "78505df9725e7254"


def test_halving_brings_home_a_step_that_overshoots():
    """Whole Newton steps on log(cosh(x - 3)) run away from 0."""
    design, fit, point = Design("cox", [TableInput("x", "scaled")], 0.0), None, np.zeros(1)
    for _ in range(20):
        off = point - 3
        totals = Derivatives(1.0, np.log(np.cosh(off[0])), np.tanh(off), np.cosh([off]) ** -2)
        fit, point = advance(design, fit, point, totals)
        if fit.finished:
            break
    assert fit.finished and abs(point[0] - 3) < 1e-9
