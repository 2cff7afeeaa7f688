import shutil
from pathlib import Path

import pytest

import sklearn_bcs
from support import python


def test_the_import_is_light():
    heavy = "{'onnx', 'onnxruntime', 'skl2onnx', 'matplotlib', 'dask'}"
    assert python(f"import sys, sklearn_bcs; print({heavy} & set(sys.modules))") == "set()"


def test_it_works_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()  # nothing can be made under a file, not even by root
    script = (
        "from sklearn_bcs._core import first_best as f; import numpy;"
        "print(f(numpy.eye(4))[3], f.stats.cache_path)"
    )
    blocked = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file/cache"),
    }
    assert python(script, **blocked) == "3 None"


def test_a_second_process_compiles_nothing():
    script = (
        "import gc, numba, sklearn_bcs as b, sklearn.datasets as d\n"
        "X, y = d.load_iris(return_X_y=True)\n"
        "for name in b.__all__: getattr(b, name)(random_state=0).fit(X, y).score(X, y)\n"
        "kernels = [k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher]\n"
        "print(sum(len(k.stats.cache_misses) for k in kernels if 'bcs' in k.__module__))"
    )
    python(script)
    assert python(script) == "0"


def test_a_kernel_follows_an_edit_to_a_constant_in_another_file(tmp_path):
    package = tmp_path / "sklearn_bcs"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(sklearn_bcs.__file__).parent, package, ignore=ignored)
    (package / "outer.py").write_text(
        "from ._core import kernel\nfrom .inner import VALUE\n@kernel\ndef f(): return VALUE\n"
    )
    for value in ("1", "22"):
        (package / "inner.py").write_text(f"VALUE = {value}\n")
        assert python("from sklearn_bcs.outer import f; print(f())", cwd=tmp_path) == value


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_file_is_replaced(tmp_path, pattern):
    script = (
        "from sklearn_bcs._core import first_best as f; import numpy;"
        "print(f(numpy.eye(4))[3], len(f.stats.cache_misses))"
    )
    python(script, NUMBA_CACHE_DIR=str(tmp_path))
    for path in tmp_path.rglob(pattern):
        path.write_bytes(path.read_bytes()[:20])
    assert [python(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["3 1", "3 0"]


def test_every_estimator_runs_without_the_compiler():
    script = (
        "import sklearn_bcs as b, sklearn.datasets as d\n"
        "X, y = d.load_iris(return_X_y=True)\n"
        "models = [b.LiNGAM(), b.LatentClassLiNGAM(1), b.CollaborativeBNClassifier()]\n"
        "print([round(m.fit(X[::5], y[::5]).score(X[::5], y[::5]), 1) for m in models])"
    )
    assert python(script, NUMBA_DISABLE_JIT="1") == python(script)
