"""Choosing the metric: features for raw columns, a projection for wide rows, and their weights."""

import numpy as np
from scipy.linalg import helmert

from ..._core import Array, Steps
from .._rows import Rows, dense
from ..additive._additive import Additive
from ..additive._bins import Bins, class_separation
from ..tree._nodes import padded
from ._metric import Features, Metric
from ._neighbours import agreement, sharpen

_USUAL_SHARE = 0.9  # of a column's values; one that deviates _WILD times as far as they do is wild
_WILD = 10
_FEWEST_ROWS = 24  # to learn more than scales from
_COMPARED_ROWS = 384  # on which two ways to scale the numbers compete
_WIDE = 72  # more features than this are projected first
_PROJECTED = 48  # onto so many directions
_MOST_PROJECTED = 4096  # features; the others are left out
_KEPT_VARIANCE = 0.97  # of the points, by the coordinates that the trees store
_ALWAYS_KEPT = 16
_IDENTITY_CODES = 3  # tell a column's categories apart, whatever their effects
_EFFECT_CODES = 2
_MOST_ONE_HOT = 64
_INFORMATIVE = 2.5  # standard errors, for a missing value's effect to become a feature
_FEW_FLAGS = 3  # so many suspected codes get a feature even if they have no effect alone
_WHITENING = 0.4  # of the within-class covariance's power of 0.5: most of the way
_LEAST_EIGENVALUE = 0.05  # of the shear, so that points can be turned back into rows
_BASE_RELEVANCE = 0.25  # of a wide row's column with no effect, beside the strongest's 1
_CLASS_MEAN_WEIGHT = 3.0  # in a projection, beside the variance of the rows


def _numeric_columns(bins: Bins) -> Array:
    return np.setdiff1d(np.arange(len(bins.places)), bins.columns[~bins.is_numeric])


def _quantile(ordered: Array, share: float) -> Array:
    """A value of each sorted row, leaving out NaN; 0 if there is none."""
    n_present = ordered.shape[1] - np.isnan(ordered).sum(axis=1)
    return np.nan_to_num(ordered[np.arange(len(ordered)), (n_present * share).astype(np.int64)])


@np.errstate(over="ignore")  # values near the largest float: what overflows is clipped
def euclidean(values: Array, bins: Bins, rng: np.random.Generator) -> Metric:
    """The data's own distances, shifted and scaled by a power of two to suit float32.

    Categories are one-hot, or if they are many, unit vectors that are nearly orthogonal.
    """
    numeric = _numeric_columns(bins)
    columns = values.T[numeric]
    centre = _quantile(np.sort(columns), 0.5)
    reach = np.nan_to_num(np.abs(columns.T - centre)).max(axis=1, initial=0)
    unit = 2.0 ** np.frexp(min(np.median(reach), 1e300))[1]
    tables = {}
    for c in np.flatnonzero(~bins.is_numeric).tolist():
        n_bins = bins.starts[c + 1] - bins.starts[c]
        signs = rng.choice([-1, 1], (n_bins, _MOST_ONE_HOT)) / np.sqrt(_MOST_ONE_HOT)
        tables[c] = (np.eye(n_bins) if n_bins <= _MOST_ONE_HOT else signs) / max(unit, 1e-12)
    features = Features.of_numbers(numeric, centre, np.full(len(centre), unit), False)
    features = features.with_codes(bins, tables)
    ones = np.ones(len(numeric) + len(features.coded))
    return Metric.invertible(features, ones, ones)


@np.errstate(over="ignore")
def _scaled_numbers(values: Array, bins: Bins, cells: Array) -> Features:
    """Each numeric column around its median, in units of four mean deviations."""
    numeric = _numeric_columns(bins)
    columns = bins.cleaned(values, cells).T[numeric]
    centre = _quantile(np.sort(columns), 0.5)
    deviations = np.abs(columns / 2 - centre[:, None] / 2)  # halved, so that they stay finite
    # A few wild values must not set a column's width, unless it has little else.
    cap = _WILD * _quantile(np.sort(deviations), _USUAL_SHARE)
    capped = np.minimum(deviations, np.where(cap > 0, cap, np.inf)[:, None])
    width = 4 * np.nansum(capped / len(values), axis=1)
    width = np.where(width > 1e-300, np.minimum(width, 1e300), np.maximum(np.abs(centre), 1))
    return Features.of_numbers(numeric, centre, width, True)


def _category_codes(effects: Array, shares: Array, rng: np.random.Generator) -> Array:
    """Codes that set a few categories equally far apart, and many by their effects as well."""
    seen = np.flatnonzero(shares)
    n_codes = min(max(len(seen) - 1, 1), _IDENTITY_CODES)
    codes = rng.normal(size=(len(shares), n_codes))
    if len(seen) <= _IDENTITY_CODES + 1:
        codes[seen] = helmert(len(seen)).T * np.sqrt(len(seen)) if len(seen) > 1 else 0
    else:
        _, _, directions = np.linalg.svd(effects[seen] * np.sqrt(shares[seen, None]), False)
        n_effects = min(max(effects.shape[1] - 1, 1), _EFFECT_CODES)
        codes = np.c_[effects @ directions[:n_effects].T, codes[:, n_effects:]]
    codes -= shares @ codes
    ends = np.array([0, -1])
    codes[ends[shares[ends] == 0]] = 0  # unknown and missing values lie in the middle
    return codes


def _bin_codes(
    bins: Bins, additive: Additive, cells: Array, rng: np.random.Generator
) -> dict[int, Array]:
    """Codes for the categories; flags for the suspected codes and missing values that matter."""
    counts = np.bincount(cells.ravel(), minlength=bins.starts[-1])
    effects = additive.effects - additive.effects.mean(axis=1, keepdims=True, dtype=np.float64)
    surprises = (effects**2).sum(axis=1) * counts / 2
    are_codes_few = len(np.unique(bins.terms[bins.is_code])) <= _FEW_FLAGS
    tables = {}
    for c, is_numeric in enumerate(bins.is_numeric):
        own = bins.own(c)
        if not is_numeric:
            tables[c] = _category_codes(effects[own], counts[own] / len(cells), rng)
            continue
        is_code = bins.is_code[own]
        flags = np.column_stack([is_code, np.arange(len(is_code)) == 0])
        is_wanted = surprises[own] @ flags > _INFORMATIVE**2
        is_wanted[0] |= are_codes_few and is_code.any()
        tables[c] = flags[:, is_wanted].astype(np.float64)
    return tables


def _class_means(z: Array, labels: Array) -> tuple[Array, Array]:
    """The means of the classes that have rows, and each row's place among them."""
    _, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return (places == np.arange(len(counts))[:, None]) @ z / counts[:, None], places


def _project(z: Array, labels: Array, rng: np.random.Generator) -> Array:
    """Orthogonal directions that hold most of the variance and of the classes' differences.

    A randomised singular value decomposition (Halko, Martinsson and Tropp 2011).
    """
    means, places = _class_means(z, labels)
    stacked = np.r_[z, _CLASS_MEAN_WEIGHT * np.sqrt(np.bincount(places))[:, None] * means]
    stacked = stacked.astype(np.float32)
    sketch = rng.standard_normal((len(stacked), _PROJECTED + 8), np.float32)
    basis = np.linalg.qr(stacked.T @ (stacked @ (stacked.T @ sketch)))[0]
    small = (stacked @ basis).astype(np.float64)
    return np.asarray(basis @ np.linalg.eigh(small.T @ small)[1][:, -_PROJECTED:])


def _shrink_within_classes(z: Array, labels: Array, power: float) -> Array:
    """A negative power of the within-class covariance, with a ridge that fades as rows come."""
    n_rows, n_features = z.shape
    means, places = _class_means(z, labels)
    residuals = z - means[places]
    values, vectors = np.linalg.eigh(residuals.T @ residuals / n_rows)
    ridge = 0.01 + n_features / (2 * n_rows)
    return np.asarray(vectors * (np.maximum(values, 0) + ridge) ** -power @ vectors.T)


def _main_directions(points: Array) -> Array:
    """Directions that hold nearly all the variance; the axes, if no fewer vectors would."""
    n_axes = points.shape[1]
    if n_axes > _ALWAYS_KEPT:
        values, vectors = np.linalg.eigh(points.T @ points)
        n_needed = np.searchsorted(np.cumsum(values[::-1]), _KEPT_VARIANCE * values.sum()) + 1
        n_kept = padded(max(int(n_needed), _ALWAYS_KEPT))
        if n_kept < n_axes:
            return np.asarray(vectors[:, -n_kept:])
    return np.eye(n_axes)


def _most_separating(features: Features, sample: Rows, bins: Bins, cells: Array) -> Features:
    separation = class_separation(features.compute(sample.values, bins, cells), sample.labels)
    kept = np.sort(np.argsort(-separation)[:_MOST_PROJECTED])
    return Features.of_numbers(
        features.numeric[kept], features.centre[kept], features.width[kept], True
    )


def _in_one_unit(features: Features) -> Features:
    return features._replace(width=np.full_like(features.width, features.width.mean()))


def _scales(z: Array, n_pooled: int) -> Array:
    """Each feature's spread. The first so many share theirs."""
    variances = z.var(axis=0)
    variances[:n_pooled] = variances[:n_pooled].sum() / max(n_pooled, 1)
    return np.where(variances > 1e-18, np.sqrt(variances), 1)


def _share_a_unit(features: Features, sample: Rows, bins: Bins, cells: Array) -> bool:
    """Whether rows lie nearer their own class if the numbers keep their sizes, as pixels should."""
    n_numbers = len(features.numeric)
    if n_numbers < 2 or np.median(features.width) < features.width.mean() / 2:  # a few would rule
        return False
    few = slice(None, None, len(cells) // _COMPARED_ROWS + 1)
    values, cells, labels = (dense(field[few]) for field in (sample.values, cells, sample.labels))
    scores = []
    for candidate, n_pooled in ((features, 0), (_in_one_unit(features), n_numbers)):
        z = candidate.compute(values, bins, cells)
        scores.append(agreement(z / _scales(z, n_pooled), labels))
    gains = scores[1] - scores[0]
    return bool(gains.sum() > np.sqrt(gains @ gains))


def learn_metric(
    sample: Rows, bins: Bins, additive: Additive, rng: np.random.Generator
) -> Steps[Metric]:
    """Tame the tails, even out the spread within classes, then sharpen class neighbourhoods."""
    labels = sample.labels
    cells = bins.locate(sample.values)
    features = _scaled_numbers(sample.values, bins, cells)
    if len(features.numeric) > _MOST_PROJECTED:
        features = _most_separating(features, sample, bins, cells)
    yield
    features = features.with_codes(bins, _bin_codes(bins, additive, cells, rng))
    is_pooled = len(labels) >= _FEWEST_ROWS and _share_a_unit(features, sample, bins, cells)
    features = _in_one_unit(features) if is_pooled else features
    z = features.compute(sample.values, bins, cells)
    spread = _scales(z, is_pooled * len(features.numeric))
    if len(z) < _FEWEST_ROWS or (labels == labels[0]).all():
        return Metric.invertible(features, 1 / spread, spread)
    mean = z.mean(axis=0)
    z -= mean
    if z.shape[1] > _WIDE:
        separation = np.sqrt(np.maximum(class_separation(z, labels), 0))
        scales = (_BASE_RELEVANCE + separation / (separation.max() + 1e-9)) / spread
        mixing = scales[:, None] * _project(z * scales, labels, rng)
        mixing /= np.sqrt(np.mean((z @ mixing) ** 2)) + 1e-12
    else:
        mixing = np.diag(1 / spread)
    power = _WHITENING / 2 if is_pooled else _WHITENING  # which would undo the common unit
    mixing = mixing @ _shrink_within_classes(z @ mixing, labels, power)
    yield
    weights, shear = yield from sharpen(z @ mixing, labels, sample.groups, rng)
    values, vectors = np.linalg.eigh(np.eye(len(shear)) + shear)
    mixing = (
        mixing * weights @ (vectors * np.maximum(np.abs(values), _LEAST_EIGENVALUE) @ vectors.T)
    )
    mixing = mixing @ _main_directions(z @ mixing)
    if mixing.shape[0] == mixing.shape[1]:
        return Metric.invertible(features, mixing, spread)
    points = z @ mixing
    gram = points.T @ points
    unmixing = np.linalg.solve(
        gram + (1e-9 * gram.trace() + 1e-12) * np.eye(len(gram)), points.T @ z
    )
    return Metric(features, mixing, unmixing, mean - mean @ mixing @ unmixing, spread)
