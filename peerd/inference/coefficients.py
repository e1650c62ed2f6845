"""A linear model's coefficients and their errors in the columns' own units, from a stored head."""

import math
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
from msgspec import Struct
from safetensors.numpy import load_file

from peerd.aggregation.newton.fit import Fit, Role
from peerd.data.scaling import Scaling
from peerd.store.checkpoints import StoredModel
from peerd.task.cells import text_of
from peerd.task.data import TableData
from peerd.task.inputs import TableInput
from peerd.task.linear import Design, Family, LinearModel
from peerd.weights.values import Floats

CONFIDENCE = 0.95
INTERCEPT = "(intercept)"
RATIOS = {"logistic": "odds ratio", "cox": "hazard ratio"}
MAX_LOGARITHM = 700.0  # of a ratio that a float can hold

Interval = tuple[float, float]


class Coefficient(Struct, frozen=True):
    """A term with no finite estimate has only its name."""

    name: str
    estimate: float | None = None
    standard_error: float | None = None
    interval: Interval | None = None
    ratio: float | None = None
    ratio_interval: Interval | None = None


class Coefficients(Struct, frozen=True):
    family: Family
    ratio_name: str | None
    samples: int
    converged: bool
    penalty: float
    terms: list[Coefficient]
    references: dict[str, str]  # the category with which a column's others are compared
    sentences: list[str]  # what a reader must know about the fit


def coefficients_of(stored: StoredModel) -> Coefficients | None:
    """None unless the model is linear, and its file holds a fit, which an export's does not."""
    if not isinstance(stored.task.model, LinearModel):
        return None
    tensors, design = load_file(stored.weights), Design.of(stored.task)
    if (fit := Fit.read(tensors)) is None:
        return None
    freedom = int(fit.samples) - int((fit.roles <= Role.GROWING).sum())
    references = zip(design.inputs, fit.roles == Role.REFERENCE, strict=False)
    return Coefficients(
        family=design.family,
        ratio_name=RATIOS.get(design.family),
        samples=int(fit.samples),
        converged=fit.finished,
        penalty=design.penalty,
        terms=list(_terms(stored, design, fit, tensors["coefficients"], freedom)),
        references={each.column: _category(each) for each, is_it in references if is_it},
        sentences=list(_sentences(stored, design, fit, freedom)),
    )


def _terms(
    stored: StoredModel, design: Design, fit: Fit, point: Floats, freedom: int
) -> Iterator[Coefficient]:
    matrix, shift = _to_own_units(stored, design)
    estimates, names = matrix @ point + shift, _names(design)
    variances = ((matrix @ fit.covariance) * matrix).sum(axis=1)
    reach = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    if design.family == "linear" and freedom > 0:
        variances, reach = variances * 2 * fit.loss / freedom, student_reach(freedom)
    unbounded = (matrix != 0) @ (fit.roles == Role.GROWING)
    for at in (at for at in design.order if fit.roles[at] <= Role.GROWING):
        estimate, error = float(estimates[at]), math.sqrt(max(variances[at], 0.0))
        low, high = estimate - reach * error, estimate + reach * error
        if unbounded[at] and fit.finished:
            yield Coefficient(names[at])
        elif design.family == "linear" and (freedom < 1 or not fit.finished):
            yield Coefficient(names[at], estimate)
        elif design.family == "linear" or max(-low, high) > MAX_LOGARITHM:
            yield Coefficient(names[at], estimate, error, (low, high))
        else:
            ratios = math.exp(estimate), (math.exp(low), math.exp(high))
            yield Coefficient(names[at], estimate, error, (low, high), *ratios)


def _to_own_units(stored: StoredModel, design: Design) -> tuple[Floats, Floats]:
    """The matrix and the shift that take coefficients of scaled inputs to those of raw ones."""
    data = stored.task.data
    assert isinstance(data, TableData)
    scaling = Scaling(data)
    scaling.use(stored.statistics)
    scales = dict(zip(data.scaled, zip(scaling.centres, scaling.spreads, strict=True), strict=True))
    matrix, shift = np.eye(design.size), np.zeros(design.size)
    for at, each in enumerate(design.inputs):
        if each.kind == "scaled":
            centre, spread = scales[each.column]
            matrix[at, at] = 1 / spread
            if design.has_intercept:
                matrix[-1, at] = -centre / spread
    if design.family == "linear":
        shift[-1], spread = scales[data.targets[0].column]
        matrix *= spread
    return matrix, shift


def student_reach(freedom: int) -> float:
    """The t quantile of the intervals. With t = sqrt(freedom) tan(a), the density is a power of
    cos(a), which is integrated here on a grid.
    """
    angles, width = np.linspace(0, min(math.pi / 2, 12 / freedom**0.5), 100_001, retstep=True)
    mass = np.r_[0, np.cumsum(np.cos(angles[1:] - width / 2) ** (freedom - 1))]
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, angles))


def _category(each: TableInput) -> str:
    return "" if each.value is None else text_of(each.value)


def _names(design: Design) -> list[str]:
    endings = {"scaled": "", "missing": " is missing", "equals": " = "}
    names = [each.column + endings[each.kind] + _category(each) for each in design.inputs]
    return [*names, INTERCEPT][: design.size]


def _sentences(stored: StoredModel, design: Design, fit: Fit, freedom: int) -> Iterator[str]:
    names, data = _names(design), stored.task.data
    flags = {at for at, each in enumerate(design.inputs) if each.kind == "missing"}

    def listed(role: Role, but: set[int]) -> str:
        places = (at for at in design.order if fit.roles[at] == role and at not in but)
        return ", ".join(f'"{names[at]}"' for at in places)

    growing = listed(Role.GROWING, set())
    if not fit.finished:
        if stored.round < stored.task.training.rounds:
            yield f"At round {stored.round} the fit has not converged, so these figures will move."
        else:
            hint = f" The errors of {growing} were still growing, as under separation."
            yield (
                f"The fit did not converge in {stored.round} rounds, so these figures are not to be"
                " used; raise training.rounds, or set model.penalty if some estimates are huge."
                + (hint if growing else "")
            )
    elif growing:
        yield (
            f"Separation: {growing} can predict the outcome of some rows perfectly, so no finite"
            " estimate exists there. Any other estimate stands. Merge rare categories, remove the"
            " column, or set model.penalty."
        )
    if collinear := listed(Role.COLLINEAR, set()):
        yield (
            f"Collinear, and so left out: {collinear}. Each is a combination of the terms that"
            " remain, whose estimates include its effect."
        )
    if constant := listed(Role.CONSTANT, flags):
        where = "among the rows at risk in any one site" if design.family == "cox" else "at all"
        yield f"Left out, for not varying {where}: {constant}."
    if design.family == "linear" and freedom < 1:
        yield "There are no more rows than terms, so no standard error can be given."
    if design.family == "logistic" and isinstance(data, TableData):
        yield 'The odds are those of "{1}" against "{0}".'.format(*data.class_names)
    if design.family == "cox":
        yield "Each site has a baseline hazard of its own, and ties are handled by Efron's method."
    if any(fit.roles[at] != Role.CONSTANT for at in flags):
        yield (
            "No row is dropped for a missing input. A missing number counts as its column's centre,"
            ' and the term "is missing" takes up the difference; a missing category is one more.'
        )
    if design.penalty:
        yield (
            f"A ridge penalty of {design.penalty:g} shrinks the estimates towards 0, so the"
            " intervals do not have their usual coverage."
        )
