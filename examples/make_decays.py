"""Simulate decays.csv: 600 B mesons that live 1.52 ps, among 1,400 background events."""

from pathlib import Path

import numpy as np

random = np.random.default_rng(7)
background = 5100 - 400 * np.log1p(random.random(1400) * np.expm1(-500 / 400))
mass = np.append(random.normal(5280, 15, 600), background)
error = random.gamma(9, 0.008, 2000)
time = np.append(random.exponential(1.52, 600), random.exponential(0.4, 1400))
table = np.column_stack([mass, random.normal(time, error), error])
path = Path(__file__).with_name("decays.csv")
np.savetxt(path, random.permutation(table), "%.2f,%.3f,%.3f", header="m,t,dt", comments="")
