"""Finds the faulty readings in a table of sensors that have different units."""

import numpy as np
import pandas as pd

import fastrpca

# Twelve sensors follow a plant's load and the weather, each in its own unit.
random = np.random.default_rng(0)
hours = pd.date_range("2026-01-01", periods=2000, freq="h")
factors = np.column_stack([np.sin(np.arange(2000) / 24 * 2 * np.pi), random.normal(size=2000)])
readings = 10 + factors @ random.normal(size=(2, 12)) + random.normal(0, 0.02, (2000, 12))
table = pd.DataFrame(readings * np.geomspace(0.01, 1000, 12), hours).add_prefix("sensor ")

table.iloc[100, 3] = -9999  # a logger's error code
table.iloc[700:703, 8] *= 1.03  # a drift that stays within the sensor's usual range

result = fastrpca.decompose(table)
deviations = (result.sparse / result.noise).abs().stack()
largest = deviations[result.outliers.stack()].nlargest(4).sort_index()
for (hour, sensor), z_score in largest.items():
    measured, expected = table.loc[hour, sensor], result.low_rank.loc[hour, sensor]
    print(f"{hour} {sensor}: {measured:.4g}, expected {expected:.4g} ({z_score:.0f} deviations)")
