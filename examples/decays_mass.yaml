kind: unbinned
table: decays.csv
range: {m: [5100, 5600]}
shapes:
  - {shape: gaussian, mean: mass, sigma: width, events: signal}
  - {shape: exponential, slope: slope, events: background}
