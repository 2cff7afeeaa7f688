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


def test_a_kernel_follows_an_edit_to_the_file_it_calls(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    header = "from sklearn_bcs._core import kernel\n"
    (package / "outer.py").write_text(
        f"{header}from .inner import g\n@kernel\ndef f(): return g()\n"
    )
    for value in ("1", "22"):
        (package / "inner.py").write_text(f"{header}@kernel\ndef g(): return {value}\n")
        assert python("from package.outer import f; print(f())", cwd=tmp_path) == value
