"""`from_data`: the learning curve of an estimator on a data set, in the units of that data set."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import ArrayLike
from scipy.optimize import brentq
from scipy.special import chdtri, ndtri

from jaxreplica._backend.progress import progress_bar, waiting
from jaxreplica.models import Model, preset
from jaxreplica.optimization.descent import check_integer
from jaxreplica.real_data.estimators import Learner
from jaxreplica.real_data.population import Population
from jaxreplica.results import make_dataset
from jaxreplica.solver import Status, solve

Curve = Callable[[float], tuple[float, int]]
"""From a number of examples to the test error and its status."""
Family = Callable[[float], tuple[Curve, float]]
"""From a noise to the curve, and to the share of the labels' variance that a linear fit then explains."""

_FOLDS = 5
_NOISES = 1e-3, 1 - 1e-4
_FEWEST_ROWS = 20
_MOST_SIZES = 10_000


def _numbers(name: str, values: Any) -> np.ndarray:
    """A table of finite numbers, or an error that names the first cell which is none."""
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is sparse: give {name}.toarray()")
    array = np.ma.filled(np.ma.asarray(values, object), None) if np.ma.is_masked(values) else np.asarray(values)
    if array.ndim not in (1, 2) or not array.size or array.dtype.kind in "cmM":
        raise ValueError(f"{name} must be a table of real numbers, got the shape {array.shape} of {array.dtype}")
    if array.dtype.kind in "biuf":
        wrong = ~np.isfinite(array)
    else:
        real = np.vectorize(lambda cell: isinstance(cell, int | float | np.integer | np.floating | np.bool_))(array)
        wrong = ~np.isfinite(np.where(real, array.astype(object), np.nan).astype(float))
    if wrong.any():
        row, *column = place = np.argwhere(wrong)[0].tolist()
        where = "".join(f", column {getattr(values, 'columns', range(index + 1))[index]!r}" for index in column)
        cell = array.item(*place)
        remedy = "encode text as numbers" if isinstance(cell, str | bytes) else "drop or fill in missing values"
        raise ValueError(f"{name} has {cell!r:.40} in row {row}{where}, but must hold finite numbers: {remedy}")
    return array.astype(np.float64)


def _classes(labels: Any) -> np.ndarray:
    """Two classes of any names, as ±1."""
    if (array := np.asarray(labels)).shape[1:] not in ((), (1,)) or not array.ndim:
        raise ValueError(f"y must have one class for each row, got the shape {array.shape}")
    codes, names = pd.factorize(array.ravel())
    if codes.min(initial=0) < 0:
        raise ValueError(f"y has no class in row {codes.argmin()}: drop the rows whose label is missing")
    if names.size != 2:
        raise ValueError(f"LogisticRegression has a theory here for two classes, but y has {names.size}")
    if (fewest := np.bincount(codes).min()) < _FOLDS:
        raise ValueError(f"each class needs at least {_FOLDS} rows, but one has {fewest}")
    return 2.0 * codes - 1


def _sizes(examples: ArrayLike, rows: int) -> np.ndarray:
    sizes = np.atleast_1d(examples)
    if sizes.ndim > 1 or not 0 < sizes.size <= _MOST_SIZES or sizes.dtype.kind not in "iuf":
        raise ValueError(f"examples must be a list of 1 to {_MOST_SIZES:,} whole numbers, got {examples!r:.60}")
    if (wrong := sizes[(sizes != np.round(sizes)) | (sizes < 2)]).size:
        raise ValueError(f"examples must be whole numbers of at least 2, got {wrong[0]}")
    if sizes.max() > rows // 2:
        raise ValueError(
            f"{rows:,} rows support training sets of at most {rows // 2:,} examples, not {sizes.max():,.0f}: "
            "the spectrum and the noise must be estimated from more rows than are trained on"
        )
    return sizes.astype(np.int64)


def _error(model: Model, alpha: float) -> tuple[float, int]:
    solution = solve(model, alpha)
    return float(solution.generalization_error), int(solution.status)


def _regression(learner: Learner, inputs: np.ndarray, labels: np.ndarray) -> tuple[Curve, dict[str, Any]]:
    """The curve, and what was found out about the data."""
    if not np.any(labels - learner.intercept * labels[0]):
        raise ValueError("y does not vary, so there is nothing to learn")
    population = Population.of(learner.sample(inputs), labels.reshape(len(labels), -1))
    hidden = population.noise / population.variance
    model = preset("least-squares", ridge=learner.penalty / population.trace, inputs=population.spectrum(hidden))

    def curve(examples: float) -> tuple[float, int]:
        # An intercept centres the training set. That costs one example, and the error of its mean adds to each test's.
        error, status = _error(model, (examples - learner.intercept) / population.dimension)
        return population.variance * error * (1 + learner.intercept / examples), status

    return curve, {"noise_share": hidden}


def _classification(learner: Learner, inputs: np.ndarray, labels: np.ndarray) -> tuple[Curve, dict[str, Any]]:
    """Classes may come from a teacher or from two clusters. Both point along the least-squares fit.

    At the same error a linear fit explains more of the clusters' labels. So that share places the data between the two.
    """
    sample, rows = learner._replace(intercept=True).sample(inputs), len(labels)
    if not learner.intercept:
        # How well the inputs alone can imitate a constant: χ² for a population with the mean 0.
        offset = np.sum(learner.sample(inputs).vectors.sum(axis=0) ** 2)
        if offset > chdtri(max(sample.eigenvalues.size, 1), 1e-6):
            raise ValueError("without an intercept the theory needs centred inputs: subtract the columns' means from X")
    population = Population.of(sample, labels[:, None])
    order = np.random.default_rng(0).permutation(rows)
    validated = learner.errors(inputs, labels, (np.delete(order, np.s_[fold::_FOLDS]) for fold in range(_FOLDS))).mean()
    balance, noise_share = float(np.mean(labels > 0)), population.noise / population.variance
    # Without an intercept, unequal clusters of centred inputs would lie off the origin.
    sources = (_teacher, _clusters if learner.intercept else None)
    found = [_calibrated(source(learner, population, balance), rows, validated) for source in sources if source]
    (teacher, least), (clusters, most) = found[0], found[-1]
    weight = float(np.clip((1 - noise_share - least) / (most - least), 0, 1)) if most > least else 0.0

    def curve(examples: float) -> tuple[float, int]:
        (first, status), (second, other) = teacher(examples), clusters(examples)
        return first ** (1 - weight) * second**weight if status == other == 0 else np.nan, status or other

    return curve, {"noise_share": noise_share, "cluster_weight": weight}


def _calibrated(family: Family, rows: int, validated: float) -> tuple[Curve, float]:
    """The member whose error at the size of a fold's training set is nearest to that of the cross-validation."""

    def surplus(noise: float) -> float:
        error, status = family(noise)[0](rows * (1 - 1 / _FOLDS))
        if status != Status.CONVERGED:
            raise ValueError(
                f'the noise of these data cannot be found: a solve has the status "{Status(status).label}"'
            )
        return error - validated

    low, high = _NOISES
    noise: Any = low if surplus(low) >= 0 else high if surplus(high) <= 0 else brentq(surplus, low, high, xtol=1e-7)
    return family(noise)


def _teacher(learner: Learner, population: Population, balance: float) -> Family:
    """One Gaussian, whose classes are the sides of a threshold on a field. The noise is a share of that field."""
    threshold = -float(ndtri(balance))
    settings = {"ridge": learner.penalty / population.trace, "intercept": learner.intercept}

    def family(noise: float) -> tuple[Curve, float]:
        model = preset("logistic", inputs=population.spectrum(noise), teacher_threshold=threshold, **settings)
        explained = (1 - noise) * np.exp(-(threshold**2)) / (2 * np.pi * balance * (1 - balance))
        return lambda examples: _error(model, examples / population.dimension), explained

    return family


def _clusters(learner: Learner, population: Population, balance: float) -> Family:
    """A Gaussian for each class, with one covariance. The noise is its share of the variance between equal classes."""
    within = population.within_classes()

    def family(noise: float) -> tuple[Curve, float]:
        variance = noise / (1 - noise)
        shape = {"inputs": within.spectrum(0.0), "cluster_variance": variance, "class_balance": balance}
        model = preset("logistic", ridge=learner.penalty * variance / within.trace, intercept=True, **shape)
        between = 4 * balance * (1 - balance)
        return lambda examples: _error(model, examples / within.dimension), between / (between + variance)

    return family


def from_data(
    X: Any, y: Any, estimator: Any, *, examples: ArrayLike, subsamples: int = 0, seed: int = 0, progress: bool = True
) -> xr.Dataset:
    """Predict the test error of an estimator that is trained on so many random examples from the source of these data.

    The theory replaces the inputs by Gaussian ones with the same covariance. Give `subsamples` to see how well that
    holds for your data.

    Args:
        X: The inputs, with a row for each example, as the estimator would get them.
        y: The labels: two classes for `LogisticRegression`, and otherwise numbers, in one column or several.
        estimator: scikit-learn's `Ridge`, `LogisticRegression` or `KernelRidge`. It need not be fitted, and is left as
            it is.
        examples: The sizes of the training sets, from 2 up to half of the rows.
        subsamples: How many times to fit the estimator at each size, on random rows, and test it on the others.
        seed: That of those subsamples.
        progress: Whether long work shows its progress at a terminal.

    Returns:
        A dataset over `examples`. Its `test_error` is the mean square of the residual in the units of y, or the share
        of wrong classes. A point that failed is NaN, and `status` says why. Subsamples add their mean error as
        `measured`, with its `standard_error`. The attribute `noise_share` is the share of y's variance
        that no least-squares fit can explain.

    Raises:
        ValueError: If the data hold NaN or text, a size is more than they support, or a setting has no theory.
    """
    learner, inputs = Learner.of(estimator), _numbers("X", X)
    labels = _classes(y) if learner.classifies else _numbers("y", y)
    if inputs.ndim != 2 or len(inputs) != len(labels) or len(labels) < _FEWEST_ROWS:
        raise ValueError(
            f"X must be a table with a row for each label, and at least {_FEWEST_ROWS} rows: "
            f"X has the shape {inputs.shape}, and y has {len(labels)} labels"
        )
    sizes, labels = _sizes(examples, len(labels)), labels.ravel() if labels.shape[1:] == (1,) else labels
    check_integer("seed", seed, 0)
    if subsamples != 0:
        check_integer("subsamples", subsamples, 2)

    with waiting("predicting", shown=progress):
        curve, findings = (_classification if learner.classifies else _regression)(learner, inputs, labels)
        errors, status = map(np.array, zip(*map(curve, sizes.tolist()), strict=True))
    fields = {"test_error": errors, "converged": status == Status.CONVERGED, "status": status.astype(np.int32)}
    if subsamples:
        runs = np.empty((sizes.size, subsamples))
        with progress_bar(sizes.size, shown=progress, unit="sizes") as bar:
            for index, size in enumerate(sizes.tolist()):
                generator = np.random.default_rng([seed, size])
                draws = (generator.choice(len(labels), size, replace=False) for _ in range(subsamples))
                runs[index] = learner.errors(inputs, labels, draws)
                bar.update()
        fields |= {"measured": runs.mean(axis=1), "standard_error": runs.std(axis=1, ddof=1) / np.sqrt(subsamples)}
    attrs = {"label": " ".join(repr(estimator).split()), "measured_field": "test_error"}
    data = make_dataset(fields, {"examples": sizes.size}, coords={"examples": sizes}, attrs=attrs | findings)
    meaning = "share of wrong classes on test data" if learner.classifies else "mean squared error on test data"
    data["test_error"].attrs |= {"long_name": meaning, "axis_label": meaning}
    return data
