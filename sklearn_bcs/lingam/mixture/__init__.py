"""The search for latent classes, and their fitted form.

`_training` reads a table, sets its `_flaws` aside and poses the `_problem`. `_beta` solves that by
the paper's method. `_selection` solves it by `_em`, from `_starts` and with `_stochastic` EM, and
asks `_gaps`, `_differences` and `_curved_classes` whether each further class is real. The result
is in `_fitted`.
"""
