"""A model that meets bad batches, interrupts and saving, beside a twin that only learns."""

import copy
import pickle
import sys

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from sklearn_bcs import SONGClassifier
from support import seeds


def make_batch(seed, n_rows, n_classes):
    rng = np.random.default_rng(seed)
    X = np.empty((n_rows, 3), object)
    X[:, 0] = rng.choice(["", *"abcdef"[: rng.integers(1, 7)]], n_rows).tolist()
    X[:, 1:] = rng.normal(size=(n_rows, 2)).round(rng.integers(3))
    X[rng.random(n_rows) < 0.1, 2] = np.nan
    return X, 10 - rng.integers(n_classes, size=n_rows)


batches = st.builds(make_batch, seeds, st.sampled_from([1, 1, 2, 9, 150]), st.integers(1, 4))


def run_until(n_lines, call):
    """Call, with Ctrl-C at the given line of the grove's code; return the lines that ran."""
    n_run = 0

    def trace(frame, event, _):
        nonlocal n_run
        is_compiling = frame.f_back.f_globals["__name__"].startswith("numba")
        if is_compiling or not frame.f_globals.get("__name__", "").startswith("sklearn_bcs.song"):
            return None
        n_run += event == "line"
        if n_run == n_lines:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(previous)
    return n_run


def what_is_learned(model, probe):
    grove = model._fitted
    forest = grove.experts.forest.packed()
    arrays = forest.points, forest.nodes["weight"], forest.sizes, *grove.experts.additive
    return [*arrays, model.classes_, model.n_samples_seen_, model.predict_proba(probe)]


class Twins(RuleBasedStateMachine):
    probe = make_batch(0, 30, 2)[0]

    @initialize(
        batch=batches,
        metric=st.sampled_from(["learned", "learned", "euclidean"]),
        max_children=st.sampled_from([2, 8, None]),
        max_nodes=st.sampled_from(["auto", None, 20]),
        label_delay=st.sampled_from(["auto", 0, 100]),
        merge_threshold=st.sampled_from([1.0, 0.6, "auto"]),
    )
    def create(self, batch, **options):
        self.model = SONGClassifier(3, random_state=0, **options).partial_fit(*batch)
        self.twin = SONGClassifier(3, random_state=0, **options).partial_fit(*batch)

    @rule(batch=batches, how=st.sampled_from(["partial_fit"] * 6 + ["fit"]))
    def learn(self, batch, how):
        for model in (self.model, self.twin):
            getattr(model, how)(*batch)

    @rule(batch=batches, flaw=st.sampled_from(["inf", "length", "label"]))
    def bad_batch(self, batch, flaw):
        X, y = batch[0].copy(), batch[1].astype(object)
        X[-1, 1] = np.inf if flaw == "inf" else 0.0
        y[-1] = "text" if flaw == "label" else y[-1]
        with pytest.raises(ValueError, match=r"infinity|inconsistent|mixes"):
            self.model.partial_fit(X, np.r_[y, 1] if flaw == "length" else y)

    @rule(batch=batches, share=st.floats(0, 1))
    def interrupt(self, batch, share):
        """At any line up to the last. The twin never hears of it."""
        rehearsal = copy.deepcopy(self.model)
        n_lines = run_until(-1, lambda: rehearsal.partial_fit(*batch))
        try:
            run_until(max(round(share**0.3 * n_lines), 1), lambda: self.model.partial_fit(*batch))
        except KeyboardInterrupt:
            return
        self.twin.partial_fit(*batch)  # with room to spare, the model needed fewer lines

    @rule()
    def save_and_load(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    @invariant()
    def the_twins_agree(self):
        np.testing.assert_equal(*(what_is_learned(m, self.probe) for m in (self.model, self.twin)))


TestTwins = Twins.TestCase
TestTwins.settings = settings(stateful_step_count=20)


@pytest.mark.parametrize("metric", ["learned", "euclidean"])
def test_an_interrupt_at_every_line_of_an_update_in_place(metric):
    model = SONGClassifier(3, metric=metric, random_state=0).fit(*make_batch(1, 900, 3))
    model.partial_fit(*make_batch(2, 2, 3))
    batch = make_batch(3, 3, 4)
    before = copy.deepcopy(what_is_learned(model, Twins.probe))
    points = model._fitted.experts.forest.points
    for line in range(1, 10_000):
        try:
            run_until(line, lambda: model.partial_fit(*batch))
            break
        except KeyboardInterrupt:
            np.testing.assert_equal(what_is_learned(model, Twins.probe), before)
    assert line > 100
    assert model._fitted.experts.forest.points is points
