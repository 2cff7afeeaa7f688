"""The classifier under any order of operations."""

import pickle
import sys

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from choice_logs import KINDS, cycles, kinds, logs, model
from support import assert_onnx_agrees

# In a small random log, each user's times may all be equal.
pytestmark = pytest.mark.filterwarnings("ignore:No user has rows at two different times")


def interrupted(call, after):
    """Press Ctrl-C after some lines of the classifier's code. Return whether the call ended."""
    remaining = iter(range(after))

    def trace(frame, event, _):
        if event == "line" and next(remaining, None) is None:
            raise KeyboardInterrupt
        path = frame.f_code.co_filename
        return trace if "sklearn_bcs" in path and not path.endswith("estimator.py") else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return False
    finally:
        sys.settrace(before)
    return True


class Machine(RuleBasedStateMachine):
    """A model that meets everything, and a twin that sees only what succeeded."""

    @initialize(log=logs(), options=kinds, weight=st.sampled_from([1, 500]))
    def start(self, log, options, weight):
        # After a heavy first row, later batches are updates in place and not full fits.
        weights = np.append(weight, np.ones(len(log[1]) - 1))
        self.model, self.twin = (model(**options).fit(*log, sample_weight=weights) for _ in "mt")
        self.probe = log[0]

    @rule(log=logs(6))
    def learn(self, log):
        for each in (self.model, self.twin):
            each.partial_fit(*log)

    @rule(log=logs(6), after=st.integers(1, 900))
    def interrupt(self, log, after):
        if interrupted(lambda: self.model.partial_fit(*log), after):
            self.twin.partial_fit(*log)

    @rule(log=logs(6), flaw=st.sampled_from(["infinity", "inconsistent", "mixes"]))
    def bad_batch(self, log, flaw):
        X, y = log
        X = X.assign(user="new", x=np.inf if flaw == "infinity" else 0.0)
        y = {"inconsistent": np.append(y, 0), "mixes": y.astype(str)}.get(flaw, y)
        with pytest.raises(ValueError, match=flaw):
            self.model.partial_fit(X, y)

    @rule(user=st.sampled_from(["ann", "bob"]))
    def forget(self, user):
        for each in (self.model, self.twin):
            assert user not in each.forget([user]).users_

    @rule()
    def save_and_load(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    @rule()
    def export(self):
        assert_onnx_agrees(self.model, self.probe)

    @invariant()
    def predicts_like_its_twin(self):
        probabilities = self.model.predict_proba(self.probe)
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        np.testing.assert_array_equal(probabilities, self.twin.predict_proba(self.probe))


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=20)


@pytest.mark.parametrize("kind", ["hierarchical", "per_user", "history"])
def test_an_interrupt_at_any_line_of_an_update_in_place_changes_nothing(kind):
    X, y = cycles(12, 30)
    fitted = model(**KINDS[kind]).fit(X, y)
    batch = X[28:33].assign(user=[0, 0, 1, 1, 77]), y[100:105]
    fitted.partial_fit(batch[0][:4], batch[1][:4])  # the arrays get room to spare
    fitted.partial_fit(batch[0][:1].assign(user=76), batch[1][:1])
    before = pickle.dumps(fitted)
    after = 1
    while not interrupted(lambda: fitted.partial_fit(*batch), after):
        assert pickle.dumps(fitted) == before
        after += 7
    assert 77 in fitted.users_


def test_a_changed_parameter_is_checked_and_never_ignored():
    X, y = cycles(4, 10)
    with pytest.raises(ValueError, match="n_bins"):
        model().fit(X, y).set_params(n_bins=1).partial_fit(X, y)
    fitted = model(method="per_user").fit(X, y).set_params(collaborate=False)
    assert fitted.partial_fit(X[:1], y[:1])._fitted.population.collaboration is None
    with pytest.raises(ValueError, match="time_column was changed"):
        model().fit(X, y).set_params(time_column="time").partial_fit(X, y)
