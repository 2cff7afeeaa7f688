"""An additive model of the columns, beside the trees."""
