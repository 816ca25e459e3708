# The signal's decay time, with the background taken out by sWeights from the mass.
kind: unbinned
table: decays.csv
range: {t: [0.3, 12]}
weights: {sweights: decays_mass.yaml, component: signal}
shapes:
  - {shape: decay, lifetime: tau}
