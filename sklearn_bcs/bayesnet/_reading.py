"""From an estimator's parameters and a batch to what the learning works on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from .._core import Array, Constraints, Header, check_limit, draw_seed, free_name
from .._core import resolve_constraints as resolve
from .._tables import (
    CODES,
    Schema,
    Table,
    encode_labels,
    factorize,
    read_targets,
    read_weights,
)
from ._fitted import Fitted
from .network._alternatives import Declared
from .network._coding import Targets
from .network._learning import Settings, Training
from .network._rows import Rows
from .network._variables import Layout, screen_columns

MAX_COLUMNS = 2000
MAX_JOINT_CLASSES = 10_000
MAX_CLASSES = 1_000_000
AUTO_BINS = {"hierarchical": 255, "per_user": 4}
_SPARSE_CELLS = 30_000_000  # that the columns kept from a sparse matrix may fill
_FEWEST_SPARSE_COLUMNS = 64


def _name_targets(names: list[str] | None, n_targets: int, taken: list[str]) -> list[str]:
    """The targets' own names, or y, or y0, y1, ...; with underscores until no column has them."""
    unique: list[str] = []
    for name in names or (["y"] if n_targets == 1 else [f"y{k}" for k in range(n_targets)]):
        unique.append(free_name(name, taken + unique))
    return unique


def _read_fitted_targets(estimator: Any, fitted: Fitted, y: Any, table: Table) -> list[Any]:
    """The columns of y, which must be the targets that were fitted."""
    columns, names = read_targets(estimator, y, table)
    expected = fitted.targets.names
    is_wrong = len(columns) != len(expected)
    if names and len(expected) > 1 and not is_wrong:
        taken = fitted.schema.header.names
        had_names = expected != _name_targets(None, len(expected), taken)
        is_wrong = had_names and _name_targets(names, len(columns), taken) != expected
    if is_wrong:
        raise ValueError(
            f"y must have the targets {expected} in this order, not {names or len(columns)}."
        )
    return columns


def _find_labels(labels: list[Any], classes: Array) -> Array:
    """Each label's position among the sorted classes, or -1."""
    is_text = isinstance(classes[0], str)
    codes = np.full(len(labels), -1)
    comparable = [
        k for k, label in enumerate(labels) if isinstance(label, str if is_text else Real)
    ]
    given = np.array([labels[k] for k in comparable], object if classes.dtype == object else None)
    if len(given):
        places = np.minimum(np.searchsorted(classes, given), len(classes) - 1)
        codes[comparable] = np.where(classes[places] == given, places, -1)
    return codes


def check_label_types(labels: list[Any], examples: list[Any]) -> None:
    """Refuse a history in text for classes that are numbers, or the reverse: none would count."""
    for label, example in zip(labels, examples, strict=True):
        if isinstance(label, str | Integral) and isinstance(label, str) != isinstance(example, str):
            raise ValueError(
                f"The history has the label {label!r}, and classes are like {example!r}."
            )


def read_candidates(fitted: Fitted, candidates: Any, n_rows: int) -> sparse.csr_array:
    """A mask of the classes, with one row for all rows or one for each."""
    if len(fitted.targets.shape) > 1:
        raise ValueError("candidates needs a y with one target.")
    if isinstance(candidates, str) or not hasattr(candidates, "__iter__"):
        raise ValueError(f"candidates must be a list of labels, not {candidates!r}.")
    lists = _as_list(candidates)
    if not lists or isinstance(lists[0], str) or not hasattr(lists[0], "__iter__"):
        lists = [lists]
    elif len(lists) != n_rows:
        raise ValueError(f"candidates has {len(lists)} lists of labels, and X has {n_rows} rows.")
    lists = list(map(_as_list, lists))
    codes = _find_labels([label for each in lists for label in each], fitted.targets.classes[0])
    is_known = codes >= 0
    if len(codes) and not is_known.any():
        raise ValueError("None of the candidates is one of classes_.")
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    entries = is_known[is_known], (rows[is_known], codes[is_known])
    return sparse.csr_array(entries, shape=(len(lists), fitted.targets.n_joint))


def _as_list(values: Any) -> list[Any]:
    """The members of any sequence, as Python's own values."""
    if hasattr(values, "to_numpy"):
        values = np.asarray(values)
    return list(values.tolist() if isinstance(values, np.ndarray) else values)


def read_known_labels(estimator: Any, fitted: Fitted, y: Any, table: Table) -> Array:
    """Each row's joint class, or -1 if it has a label that was never seen."""
    joint = np.zeros(table.n_rows, np.int64)
    is_known = np.ones(table.n_rows, bool)
    columns = _read_fitted_targets(estimator, fitted, y, table)
    for column, classes in zip(columns, fitted.targets.classes, strict=True):
        distinct, positions = factorize(column)
        codes = _find_labels(distinct, classes)[positions]
        joint = joint * len(classes) + codes
        is_known &= codes >= 0
    return np.where(is_known, joint, -1)


def _encode_targets(
    estimator: Any, columns: list[Any], names: list[str], known: list[Any], classes: Any
) -> tuple[Targets, Array]:
    """The targets with the batch's classes among them, and each row's joint class."""
    if classes is not None:
        is_nested = len(classes) == len(columns) and np.ndim(classes[0]) == 1
        listed = classes if is_nested else [classes] * len(columns)
        known = [encode_labels(c, old, "classes")[0] for c, old in zip(listed, known, strict=True)]
    encoded = [encode_labels(*each) for each in zip(columns, known, names, strict=True)]
    targets = Targets(names, [found for found, _ in encoded])
    if len(columns) > 1 or estimator.method == "per_user":
        advice = 'Fit each target in a model of its own, with method="hierarchical".'
        check_limit("joint target values", targets.n_joint, MAX_JOINT_CLASSES, advice)
    check_limit("classes", targets.n_joint, MAX_CLASSES, "Merge the rare ones.")
    joint = encoded[0][1]
    for found, codes in encoded[1:]:
        joint = joint * len(found) + codes
    return targets, joint


def _with_declared_classes(
    declared: Declared, targets: Targets, labels: Array
) -> tuple[Targets, Array]:
    """With the classes that only `alternatives` or `available` name, as in a small fold."""
    if not declared.labels:
        return targets, labels
    if len(targets.classes) > 1:
        raise ValueError("alternatives and available need a y with one target.")
    classes = targets.classes[0]
    unseen = [label for label in declared.labels if label not in classes.tolist()]
    if not unseen:
        return targets, labels
    if unnamed := [label for label in classes.tolist() if label not in declared.labels]:
        raise ValueError(
            f"alternatives or available name the class {unseen[0]!r}, which y does not have, and "
            f"not {unnamed[0]!r}, which it has. If that is no misspelling, list all classes in "
            "partial_fit's classes."
        )
    extended, _ = encode_labels(np.array(unseen), classes)
    places = np.searchsorted(extended, classes).astype(np.int32)
    return replace(targets, classes=[extended]), places[labels]


def _by_column(given: Any, header: Header, parameter: str) -> dict[int, Any]:
    return {header.position(key, parameter): value for key, value in (given or {}).items()}


def _position(estimator: Any, header: Header, parameter: str) -> int:
    column = getattr(estimator, parameter)
    return -1 if column is None else header.position(column, parameter)


def _declare(estimator: Any, header: Header, declared: Declared) -> tuple[Schema, Layout]:
    """The schema before any row is seen, and a layout that keeps only the columns it names."""
    user = _position(estimator, header, "user_column")
    time = _position(estimator, header, "time_column")
    if estimator.method == "per_user" and (time >= 0 or declared.attributes):
        raise ValueError('time_column and alternatives need method="hierarchical".')
    categories = _by_column(estimator.categories, header, "categories")
    if user in categories:
        raise ValueError(
            f"categories names the user column, {header.shown(user)!r}: users come from X."
        )
    categorical = {user, *categories} - {-1}
    if not isinstance(estimator.categorical_features, str):
        categorical.update(header.positions(estimator.categorical_features, "categorical_features"))
    numeric = {time, *declared.columns} - {-1}
    for j in sorted(categorical & numeric):
        raise ValueError(
            f"Column {header.shown(j)!r} holds times, attributes or availability, so it cannot "
            "also be the user's or categorical."
        )
    schema = Schema.declare(
        header,
        categorical=categorical,
        numeric=numeric,
        ids={user} - {-1},
        categories=categories,
        boolean_kind=CODES,
    )
    return schema, Layout(sorted(categorical | numeric), user, time, clocks=[])


def _kept_columns(
    estimator: Any,
    table: Table,
    named: list[int],
    targets: list[str],
    labels: Array,
    weights: Array | None,
) -> list[int]:
    """All columns; or of a large sparse matrix, the named ones and those that say most."""
    n_kept = min(max(_SPARSE_CELLS // table.n_rows, _FEWEST_SPARSE_COLUMNS), MAX_COLUMNS // 2)
    if table.sparse is None or table.n_columns <= n_kept:
        return list(range(table.n_columns))
    listed = (estimator.required_edges, estimator.forbidden_edges)
    ends = [end for edges in listed if edges is not None for edge in edges for end in edge]
    header = table.header.with_targets(targets)
    required = [j for j in header.positions(ends, "An edge") if j < table.n_columns]
    weights = np.ones(len(labels)) if weights is None else weights
    return sorted({*named, *required, *screen_columns(table.sparse, labels, weights, n_kept)})


def _read_rows(
    schema: Schema, layout: Layout, table: Table, labels: Array, weights: Array | None
) -> tuple[Schema, Rows]:
    """The schema with the table's news, and the rows that have any weight."""
    if len(layout.columns) == table.n_columns:
        schema, encoded = schema.learn(table)
    else:
        schema = schema.with_kinds(table).with_categories(table)
        encoded = layout.read(schema, table)
    values, users = layout.split(encoded)
    if weights is None:
        return schema, Rows(values, labels, np.ones(len(labels)), users)
    return schema, Rows(values, labels, weights, users).weighted(weights)


def check_available(unavailable: Array) -> None:
    """Refuse a row in which nothing can be chosen."""
    if unavailable.size and unavailable.all(axis=1).any():
        raise ValueError("X has a row in which no class is available.")


def _check_choices(training: Training, declared: Declared) -> None:
    """Refuse a row whose class was not available in it."""
    if not declared.available:
        return
    rows = training.rows
    classes = training.targets.classes[0].tolist()
    for label, column in declared.available.items():
        is_off = rows.values[:, training.layout.columns.index(column)] == 0
        if (is_off & (rows.labels == classes.index(label))).any():
            name = training.schema.header.shown(column)
            raise ValueError(f"A row chose {label!r}, and its column {name!r} says unavailable.")


def read_first_batch(
    estimator: Any, table: Table, y: Any, sample_weight: Any, classes: Any = None
) -> Training:
    """What a fit from nothing learns from."""
    columns, names = read_targets(estimator, y, table)
    weights = read_weights(sample_weight, table)
    names = _name_targets(names, len(columns), table.header.names)
    declared = Declared.of(table.header, estimator.alternatives, estimator.available)
    schema, layout = _declare(estimator, table.header, declared)
    schema = schema.with_kinds(table)
    targets, labels = _encode_targets(estimator, columns, names, [None] * len(names), classes)
    targets, labels = _with_declared_classes(declared, targets, labels)
    kept = _kept_columns(estimator, table, layout.columns, names, labels, weights)
    check_limit("columns", len(kept) + len(names), MAX_COLUMNS, "Select fewer.")
    layout = replace(layout, columns=kept)
    schema, rows = _read_rows(schema, layout, table, labels, weights)
    training = Training(schema, layout, targets, rows, draw_seed(estimator.random_state))
    _check_choices(training, declared)
    return training


def read_batch(
    estimator: Any, fitted: Fitted, table: Table, y: Any, sample_weight: Any, classes: Any = None
) -> Training:
    """A further batch, with its new users, categories and classes."""
    columns = _read_fitted_targets(estimator, fitted, y, table)
    weights = read_weights(sample_weight, table, may_be_zero=True)
    old = fitted.targets
    targets, labels = _encode_targets(estimator, columns, old.names, old.classes, classes)
    schema, rows = _read_rows(fitted.schema, fitted.layout, table, labels, weights)
    rows = rows.in_units_of(fitted.unit_weight)
    training = Training(schema, fitted.layout, targets, rows, fitted.seed)
    if estimator.available:
        _check_choices(training, Declared.of(schema.header, None, estimator.available))
    return training


def user_code(schema: Schema, layout: Layout, user: Any) -> int:
    """A user's number, or 0 if the id is unknown."""
    code = schema.encode_cell(user, layout.user)
    return int(code) if code > 0 else 0


def read_prior(estimator: Any, schema: Schema, layout: Layout) -> Callable[[Array], Array]:
    """What gives users their weights in `user_prior`."""
    listed = {}
    for user, weight in () if estimator.user_prior is None else estimator.user_prior.items():
        if layout.user < 0 or not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
            raise ValueError(
                f"user_prior needs a user_column, and weights of 0 or more, not {weight!r}."
            )
        listed[user_code(schema, layout, user)] = float(weight)
    if not listed:
        return lambda users: np.ones(len(users))
    return lambda users: np.array([listed.get(user, 1.0) for user in users.tolist()])


def _constraints(estimator: Any, training: Training) -> Constraints:
    """The constraints among the variables. An hour or a weekday has those of its column."""
    layout = training.layout
    header = training.schema.header
    n_columns = len(header)
    whole = header.with_targets(training.targets.names)
    kept = [*layout.columns, *range(n_columns, len(whole))]
    known = resolve(whole.subset(kept), estimator.required_edges, estimator.forbidden_edges)
    places = {j: v for v, j in enumerate(kept)}
    known = known.subset(
        np.array([places[j] for j in (*layout.sources, *kept[len(layout.columns) :])])
    )
    for j, role in ((layout.user, "user"), (layout.time, "time")):
        if j >= 0 and j not in layout.clocks:
            v = places[j]
            if known.required[v].any() or known.required[:, v].any():
                raise ValueError(f"required_edges names the {role} column, {header.shown(j)!r}.")
    stateless = [places[j] for j in (layout.user, layout.time) if j >= 0]
    known.allowed[stateless] = False
    known.allowed[:, stateless] = False
    known.required[stateless] = False
    known.required[:, stateless] = False
    # An attribute acts through its own class's slope alone. As context it would also stand for
    # the shop or the week, and a higher price could sell more.
    declared = Declared.of(header, estimator.alternatives, None)
    attributes = [places[j] for j in declared.columns]
    known.allowed[:, attributes] = known.required[:, attributes]
    return known


def read_settings(estimator: Any, training: Training | Fitted) -> Settings:
    """The estimator's parameters, for the columns and the users of a batch or of a model."""
    header = training.schema.header
    return Settings(
        method=estimator.method,
        collaborate=bool(estimator.collaborate),
        n_bins=AUTO_BINS[estimator.method] if estimator.n_bins == "auto" else int(estimator.n_bins),
        bin_edges=_by_column(estimator.bin_edges, header, "bin_edges"),
        equivalent_sample_size=float(estimator.equivalent_sample_size),
        alternatives=Declared.of(header, estimator.alternatives, estimator.available),
        constraints=partial(_constraints, estimator),
        prior_of=read_prior(estimator, training.schema, training.layout),
        progress=estimator._progress,
        n_jobs=estimator.n_jobs,
    )
