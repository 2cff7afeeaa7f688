"""Today's fitted form, from what earlier releases saved.

Format 1, of release 0.1.0, held tuples by position. Format 2, of 0.2.0, held named fields.
"""

from collections import namedtuple
from dataclasses import replace
from typing import Any

import numpy as np

from .._core import Array, Constraints, Header
from .._core.saving import unpack
from .._tables import CODES, TEXT, Binning, Schema, Vocabulary
from ._fitted import Age, Fitted
from ._training import rows_to_keep
from .hierarchical._hierarchy import Hierarchy, Prior
from .hierarchical._local import Term, Variables
from .hierarchical._slopes import SlopePrior
from .hierarchical._tabulation import choose_views
from .history._catalogue import CUE_PRIOR, Catalogue, Cues
from .history._history import History
from .history._ranker import Ranker
from .history._recall import Channels
from .network._alternatives import Alternatives
from .network._coding import Coding, Targets
from .network._collaboration import Blend, Pool, Posterior
from .network._imputation import Imputer
from .network._inference import Network, Views
from .network._learning import Population
from .network._records import Log
from .network._rows import Rows
from .network._terms import Lookups, Models
from .network._variables import Layout
from .per_user._networks import PerUser

_Schema = namedtuple("_Schema", "names user categorical closed kinds vocabularies sizes")
_Bins = namedtuple("_Bins", "n_states numeric edges")
_Records = namedtuple("_Records", "values users n_sorted size")
_Model = namedtuple("_Model", "table used shared personal scores blocks lenders weights")
_Lending = namedtuple("_Lending", "pool prior targets n_classes most half sharpness")
_Learner = namedtuple("_Learner", "n_states n_context known prior seed")


def _schema(old: _Schema) -> Schema:
    vocabularies = {
        j: Vocabulary.from_fields(keys)
        for j, keys in enumerate(old.vocabularies)
        if old.kinds[j] in (CODES, TEXT)
    }
    return Schema(
        header=Header([str(name) for name in old.names]),
        kinds=list(old.kinds),
        vocabularies=vocabularies,
        categorical=np.flatnonzero(old.categorical).tolist(),
        numeric=[],
        ids=[old.user] if old.user >= 0 else [],
        closed=np.flatnonzero(old.closed).tolist(),
        boolean_kind=CODES,
    )


def _lookups(table: Array, terms: Array) -> Lookups:
    """A term was [start, length, scaled by, variable, stride, variable, stride, ...]."""
    lookups = Lookups(
        table=table,
        starts=terms[..., 0],
        lengths=terms[..., 1],
        scaled_by=terms[..., 2],
        variables=terms[..., 3::2],
        strides=terms[..., 4::2],
    )
    return Lookups(*map(np.ascontiguousarray, lookups.take(np.arange(len(terms)))))


def _learner(flat: dict[str, Any], n_context: int) -> tuple[Hierarchy | PerUser, Views, Array]:
    """The learner, the views that its further users need, and each model's own graph."""
    graphs = flat["graphs"]
    if "learner" in flat:
        old = _Learner(*flat["learner"])
        learner = PerUser(old.n_states, Constraints(*old.known), old.prior, old.seed)
        return learner, Views.none(n_context), np.vstack([np.zeros_like(graphs[:1]), graphs])
    variables, _, priors = flat["hierarchy"]
    priors = [[Prior(Term(*term), variances) for term, variances in each] for each in priors]
    hierarchy = Hierarchy(Variables(*variables), priors, SlopePrior.vague(0, False), graphs[0])
    terms = [prior.term for each in priors for prior in each]
    views = choose_views(hierarchy.variables, n_context, terms)
    return hierarchy, views, np.zeros((len(_Model(*flat["model"]).personal), 0), np.uint8)


def _collaboration(old: _Lending, n_slots: int) -> Blend | Posterior | None:
    pool = Pool(old.pool, old.prior)
    if old.half == 0:
        return Posterior(pool, n_slots)
    return Blend(pool, n_slots, old.most, old.half, old.sharpness) if old.most else None


def _rows(old: _Records, layout: Layout, targets: Targets) -> Rows:
    n_columns = len(layout.columns)
    codes = old.values[:, n_columns:].astype(np.int64) - 1
    values, _ = layout.split(old.values[:, :n_columns])
    labels = np.ravel_multi_index(tuple(codes.T), targets.shape).astype(np.int32)
    return Rows(values, labels, np.ones(len(labels)), old.users).by_user(-1)


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Today's attributes of a fitted estimator. It keeps all its rows until it next learns."""
    state = dict(state)
    flat = state.pop("_flat")
    old_schema = _Schema(*flat["schema"])
    bins = _Bins(*flat["bins"])
    model = _Model(*flat["model"])
    lending = _Lending(*flat["lending"])
    records = _Records(*flat["records"])
    schema = _schema(old_schema)
    layout = Layout(list(range(len(schema.header))), old_schema.user, time=-1, clocks=[])
    targets = Targets(state["target_names_"], state.pop("_classes"))
    n_users = len(model.personal) - 1
    n_classes = np.array(lending.n_classes)
    outcomes = np.arange(targets.n_joint).reshape(n_classes).transpose(np.argsort(lending.targets))
    binning = Binning(bins.n_states, bins.numeric, bins.edges, np.zeros_like(bins.n_states))
    learner, views, graphs = _learner(flat, len(layout.columns))
    shared = _lookups(model.table, model.shared[None])
    collaboration = _collaboration(lending, model.lenders.shape[1])
    population = Population(
        coding=Coding(binning, Alternatives.none(), lending.targets, n_classes, outcomes.ravel()),
        network=Network(shared, views, model.scores, lending.targets, n_classes, model.blocks),
        learner=learner,
        collaboration=collaboration if state["collaborate"] else None,
        imputer=Imputer.none(),
    )
    models = Models.from_fields(
        lookups=_lookups(model.table, model.personal),
        slopes=np.zeros((len(model.personal), 0)),
        neighbours=model.lenders,
        weights=model.weights,
        graphs=graphs,
        sums=np.zeros((len(model.personal), 0), np.float32),
    )
    n_since = records.size - records.n_sorted
    state["_fitted"] = Fitted(
        schema=schema,
        layout=layout,
        targets=targets,
        population=population,
        history=None,
        models=models,
        log=Log.of(_rows(records, layout, targets), n_users),
        most_rows=rows_to_keep(state["method"], False, n_users * (layout.user >= 0)),
        unit_weight=1.0,
        age=Age(float(records.n_sorted), float(n_since), float(state.pop("_n_novel"))),
        seed=state.pop("_seed"),
        collaborate=bool(state["collaborate"]),
    )
    return state


def _catalogue(old: dict[str, Any]) -> Catalogue:
    """Format 2 had shares: for no cue, for each last choice, each recent one, and each state."""
    n_classes = len(old["popularity"])
    n_variables = len(old["cue_variables"])
    n_recent = 8
    kinds = np.eye(2 + n_variables)[[0, *range(2, 2 + n_variables), *[1] * n_recent]]
    cues = Cues(
        1, 1, old["cue_variables"], old["cue_sizes"], n_recent, kinds, 0.0, np.zeros((2, 0))
    )
    of_states = np.arange(1 + 2 * n_classes, len(old["shares"]))
    of_items = 1 + np.arange(2 * n_classes).reshape(2, -1).T.ravel()
    rows = np.concatenate([np.zeros(cues.first_item - len(of_states), int), of_states, of_items])
    return replace(
        Catalogue.blank(cues, n_classes, 0),
        counts=old["popularity"],
        total=1.0,
        suggested=old["suggested"][rows],
        tallies=old["shares"][rows] * np.float32(CUE_PRIOR),
    )


def _history(old: dict[str, Any]) -> History:
    """A history whose ranker gives today's further features no weight."""
    channels: Channels = unpack(old["channels"] | {"older_weight": 0.0})
    catalogue = _catalogue(old["catalogue"])
    ranker: Ranker = unpack(old["ranker"])
    n_of_pairs = 2 * channels.size + catalogue.cues.kinds.shape[1]
    of_pairs, of_totals, popularity, lift = np.split(ranker.weights, [n_of_pairs, -2, -1])
    further = np.zeros((1 + catalogue.cues.n_direct, len(ranker.biases)))
    ranker = replace(ranker, weights=np.vstack([lift, popularity, of_pairs, of_totals, further]))
    return History(channels, catalogue, np.zeros((0, 0)), 1.0, 0.0, old["expected"], ranker)


def from_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """Today's attributes of a fitted estimator. One with history is fitted anew when it learns."""
    fitted = dict(state["_fitted"])
    population = dict(fitted["population"])
    old_history = population.pop("history")
    del population["most_rows"], fitted["n_nameless"]
    if prior := population["learner"].get("slope_prior"):
        errors = {"errors": np.full(len(prior["mean"]), np.nan)}
        population["learner"] = population["learner"] | {"slope_prior": prior | errors}
    records = unpack(fitted.pop("records"))
    layout = unpack(fitted["layout"])
    n_users = records.n_users * (layout.user >= 0)
    method = "hierarchical" if prior else "per_user"
    sums = np.zeros((len(fitted["models"]["slopes"]), 0), np.float32)
    fitted |= {
        "population": population,
        "history": old_history and _history(old_history),
        "models": fitted["models"] | {"sums": sums},
        "log": Log.of(records.all_rows(), records.n_users),
        "most_rows": rows_to_keep(method, layout.time >= 0, n_users),
        "unit_weight": 1.0,
        "age": fitted["age"] | {"is_due": old_history is not None},
    }
    return dict(unpack(state | {"_fitted": fitted}))
