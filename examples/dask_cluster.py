"""
Running on a Dask cluster
=========================

Anything with ``n_jobs`` runs on Dask through joblib, with the results of one core. Here it is a
bootstrap, on two worker processes of this machine.
"""

import logging

import joblib
import matplotlib.pyplot as plt
from distributed import Client, LocalCluster

from sklearn_bcs import LiNGAM
from sklearn_bcs.datasets import make_lingam
from sklearn_bcs.lingam import bootstrap_graph

if __name__ == "__main__":  # the workers import this file
    X, _ = make_lingam(400, 6, random_state=0)
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster), joblib.parallel_config("dask"):
        edges = bootstrap_graph(LiNGAM(), X, n_jobs=-1, random_state=0).to_frame()
    print(
        "Same as on one core:",
        edges.equals(bootstrap_graph(LiNGAM(), X, random_state=0).to_frame()),
    )

    edges = edges[edges.frequency > 0.5].sort_values("direct")
    _, ax = plt.subplots(layout="constrained")
    reach = edges.direct - edges.direct_low, edges.direct_high - edges.direct
    ax.errorbar(edges.direct, edges.cause + " → " + edges.effect, xerr=reach, fmt="o")
    ax.set(xlabel="direct effect, with its 95% interval", ylabel="edge")
    plt.show()
