"""How near each exchange of summaries comes to the fit on the rows, on the heart disease data.

usage: python scripts/benchmarks/exchanges.py ../shared/data/heart/heart.csv
"""

import sys

import numpy as np
import pandas as pd

import fedadmm


def errors(table: pd.DataFrame, lam: float) -> list[float]:
    """After each exchange, the largest error of a coefficient, in the columns' own units."""
    X, y = table.drop(columns=["hospital", "disease"]), table.disease
    rows, fit = (fedadmm.NetworkFusion(model="logistic", lam=lam) for _ in range(2))
    rows.fit(X, y, devices=table.hospital, graph="complete")
    found: list[float] = []
    request = None
    while request or not found:
        summaries = [
            fedadmm.summarize(
                X.loc[own], y[own], site=site, model="logistic", request=request, min_count=1
            )
            for site, own in table.groupby("hospital").groups.items()
        ]
        request = fit.fit_summaries(summaries, graph="complete").request_
        gaps = np.column_stack([fit.intercept_ - rows.intercept_, fit.coef_ - rows.coef_])
        found.append(float(np.abs(gaps).max()))
    return found


if __name__ == "__main__":
    for strength in (0.1, 0.01, 0.001, 0.0001):
        print(strength, *(f"{error:.0e}" for error in errors(pd.read_csv(sys.argv[1]), strength)))
