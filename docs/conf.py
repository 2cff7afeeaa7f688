from sklearn_bcs import __version__ as release  # noqa: F401

project = "sklearn-bcs"
copyright = "the sklearn-bcs developers"
myst_enable_extensions = ["dollarmath"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc", "sphinx_gallery.gen_gallery"]
html_theme = "furo"
exclude_patterns = ["_build"]
myst_heading_anchors = 2
autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator,CallbackSupportMixin,TransformerMixin,Bunch",
    "exclude-members": "classes_, joint_classes_, users_, n_nodes_,"
    " set_score_request, set_partial_fit_request",
}
numpydoc_show_class_members = False
suppress_warnings = ["ref.term", "ref.ref"]  # inherited docstrings cite scikit-learn's glossary
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py",
    "within_subsection_order": "FileNameSortKey",
    "capture_repr": (),
    "download_all_examples": False,
    "write_computation_times": False,
}
