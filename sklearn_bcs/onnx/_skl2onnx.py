"""skl2onnx, imported so that it loads beside scikit-learn 1.10.

skl2onnx 1.20 imports two estimators that scikit-learn 1.10 no longer has, only to list their
converters. They get empty stand-ins for the length of that import.
"""

from sklearn import linear_model

_absent = {"PassiveAggressiveClassifier", "PassiveAggressiveRegressor"} - set(dir(linear_model))
vars(linear_model).update({name: type(name, (), {}) for name in _absent})
try:
    from skl2onnx import convert_sklearn, update_registered_converter, update_registered_parser
    from skl2onnx._parse import sklearn_parsers_map
    from skl2onnx.common import data_types
finally:
    for name in _absent:
        delattr(linear_model, name)

__all__ = [
    "convert_sklearn",
    "data_types",
    "sklearn_parsers_map",
    "update_registered_converter",
    "update_registered_parser",
]
