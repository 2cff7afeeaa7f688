"""Saved models. `python tests/test_saving.py NAME ...` writes those files of today's format."""

import gzip
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from sklearn.base import clone

from sklearn_bcs import CollaborativeBNClassifier, LatentClassLiNGAM, LiNGAM, SONGClassifier
from sklearn_bcs._core import saving
from support import answer, numeric_frame, printer_frames

SAVED = Path(__file__).with_name("saved")


def cases():
    """Models with their data, as arrays, so that the saved files depend on NumPy alone."""
    numbers, tables = numeric_frame(n=40), printer_frames([25] * 6)
    numbers, tables = (numbers[0].to_numpy(), numbers[1]), tuple(t.to_numpy(object) for t in tables)
    return {
        "lingam": (LiNGAM(), *numbers),
        "latent_class": (LatentClassLiNGAM(2, random_state=0), *numbers),
        "song": (SONGClassifier(3, random_state=0), *numbers),
        "hierarchical": (CollaborativeBNClassifier(user_column=0, random_state=0), *tables),
        "per_user": (
            CollaborativeBNClassifier(user_column=0, method="per_user", random_state=0),
            *tables,
        ),
    }


def through_pickle(model, _):
    return pickle.loads(pickle.dumps(model))


def through_joblib(model, folder, mode=None):
    return joblib.load(joblib.dump(model, folder / "model")[0], mmap_mode=mode)


def through_skops(model, _):
    data = skops.io.dumps(model)
    ours = {f"{kind.__module__}.{kind.__name__}" for kind in (type(model), LiNGAM)}
    assert set(skops.io.get_untrusted_types(data=data)) <= ours
    return skops.io.loads(data, trusted=list(ours))


@pytest.mark.parametrize("name", cases())
@pytest.mark.parametrize(
    "round_trip",
    [
        through_pickle,
        through_joblib,
        through_skops,
        lambda *a: through_joblib(*a, "r"),
        lambda *a: through_joblib(*a, "r+"),
    ],
    ids=["pickle", "joblib", "skops", "mapped", "mapped writable"],
)
def test_a_round_trip_predicts_the_same_and_goes_on_learning(name, round_trip, tmp_path):
    estimator, X, y = cases()[name]
    model = clone(estimator).fit(X, y)
    loaded = round_trip(model, tmp_path)
    files = [path.read_bytes() for path in tmp_path.iterdir()]
    np.testing.assert_array_equal(answer(loaded, X), answer(model, X))
    if hasattr(model, "partial_fit"):
        for learner in (model, loaded):
            learner.partial_fit(X[:9], y[-9:])
        np.testing.assert_array_equal(answer(loaded, X), answer(model, X))
        assert [path.read_bytes() for path in tmp_path.iterdir()] == files


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT_VERSION", saving.FORMAT_VERSION + 1)
        data = pickle.dumps(LiNGAM())
    with pytest.raises(ValueError, match="newer sklearn-bcs"):
        pickle.loads(data)


@pytest.mark.parametrize("version", range(1, saving.FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", cases())
def test_models_of_every_release_open(name, version):
    model, X, y, expected = pickle.loads(
        gzip.decompress((SAVED / f"{name}-{version}.pkl.gz").read_bytes())
    )
    np.testing.assert_allclose(answer(model, X), expected, atol=1e-9)
    assert vars(model).keys() == vars(cases()[name][0].fit(X, y)).keys()
    if hasattr(model, "partial_fit"):
        assert model.partial_fit(X[:9], y[:9]).score(X, y) > 0.4


if __name__ == "__main__":
    SAVED.mkdir(exist_ok=True)
    for name in sys.argv[1:] or cases():
        model, X, y = cases()[name]
        content = pickle.dumps((model.fit(X, y), X, y, answer(model, X)))
        (SAVED / f"{name}-{saving.FORMAT_VERSION}.pkl.gz").write_bytes(
            gzip.compress(content, mtime=0)
        )
