"""The search for latent classes, and their fitted form.

`_training` reads and cleans a table, and poses the `_problem`. `_beta` solves that by the paper's
method. `_selection` solves it by `_em`, from `_starts` and with `_stochastic` EM. It keeps a
further class if that wins by the `_criterion` and is found again in each half of the rows. The
result is in `_fitted`.
"""
