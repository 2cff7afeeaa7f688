"""The incremental classifiers, under any order of operations."""

import copy
import pickle
import sys

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from sklearn_bcs import CollaborativeBNClassifier, SONGClassifier
from support import assert_onnx_agrees, seeds

sizes, n_classes = st.sampled_from([1, 2, 9, 150]), st.integers(1, 4)


class Learner(RuleBasedStateMachine):
    """A model that meets everything, and a twin that only learns. They must always agree."""

    def start(self, model, seed):
        self.model, self.twin, self.labels = model, copy.deepcopy(model), set()
        self.probe = self.rows(np.random.default_rng(seed), 30)
        self.learn(seed, 3, 2, "partial_fit")

    def batch(self, seed, n, classes):
        rng = np.random.default_rng(seed)
        return self.rows(rng, n), 10 - rng.integers(classes, size=n)

    @rule(
        seed=seeds, n=sizes, classes=n_classes, how=st.sampled_from(["partial_fit"] * 4 + ["fit"])
    )
    def learn(self, seed, n, classes, how):
        X, y = self.batch(seed, n, classes)
        for model in (self.model, self.twin):
            getattr(model, how)(X, y)
        self.labels = set(y) | (set() if how == "fit" else self.labels)

    @rule(
        seed=seeds,
        flaw=st.sampled_from(["inf", "width", "length", "label", "text label"]),
        how=st.sampled_from(["fit", "partial_fit"]),
    )
    def bad_batch(self, seed, flaw, how):
        X, y = self.batch(seed, 9, 6)
        y = y.astype(object)
        if flaw == "inf":
            X[-1, -1] = np.inf
        y[-1] = {"label": np.nan, "text label": "a"}.get(flaw, y[-1])
        with pytest.raises(ValueError, match=r"infinity|Reshape|inconsistent|NaN|mixes"):
            getattr(self.model, how)(
                X[:, 0] if flaw == "width" else X, y[1:] if flaw == "length" else y
            )

    @rule(seed=seeds, n=sizes, classes=n_classes, after=st.integers(1, 600))
    def interrupt(self, seed, n, classes, after):
        """Ctrl-C at some line. Part of the batch may be learned, so the twin starts anew."""
        remaining = iter(range(after))

        def trace(frame, event, _):
            if event == "line" and next(remaining, None) is None:
                raise KeyboardInterrupt
            return trace if "sklearn_bcs" in frame.f_code.co_filename else None

        X, y = self.batch(seed, n, classes)
        before = sys.gettrace()
        sys.settrace(trace)
        try:
            self.model.partial_fit(X, y)
            self.labels |= set(y)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(before)
        self.twin = copy.deepcopy(self.model)

    @rule()
    def save_and_load(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    @rule()
    def export(self):
        assert_onnx_agrees(self.model, self.probe)

    @invariant()
    def predicts_like_its_twin(self):
        probabilities = self.model.predict_proba(self.probe)
        assert self.model.classes_.tolist() == sorted(self.labels)
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        np.testing.assert_array_equal(probabilities, self.twin.predict_proba(self.probe))


class Grove(Learner):
    @initialize(
        seed=seeds,
        metric=st.sampled_from(["learned", "euclidean"]),
        children=st.sampled_from([2, 8, None]),
        nodes=st.sampled_from([None, 20]),
        threshold=st.sampled_from([1.0, 0.6, "auto"]),
    )
    def create(self, seed, metric, children, nodes, threshold):
        self.start(
            SONGClassifier(
                3,
                metric=metric,
                max_children=children,
                max_nodes=nodes,
                merge_threshold=threshold,
                random_state=seed,
            ),
            seed,
        )

    def rows(self, rng, n):
        return rng.normal(size=(n, 3)).round(rng.integers(3))


class Networks(Learner):
    @initialize(
        seed=seeds, method=st.sampled_from(["hierarchical", "per_user"]), collaborate=st.booleans()
    )
    def create(self, seed, method, collaborate):
        self.start(
            CollaborativeBNClassifier(
                user_column=0, method=method, collaborate=collaborate, random_state=seed
            ),
            seed,
        )

    def rows(self, rng, n):
        X = np.empty((n, 3), dtype=object)
        X[:, 0] = rng.integers(rng.integers(1, 20), size=n).tolist()
        X[:, 1] = rng.choice(["", *"abcdef"[: rng.integers(1, 7)]], n).tolist()
        X[:, 2] = np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n))
        return X

    def batch(self, seed, n, classes):
        X, y = super().batch(seed, n, classes)
        return X, np.where(np.arange(n) % 4, 10 - X[:, 0].astype(int) % classes, y)  # users differ


TestGrove, TestNetworks = Grove.TestCase, Networks.TestCase
