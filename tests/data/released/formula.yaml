kind: unbinned
events: [0.7, 2.2, 4.8, 5.0, 5.1, 6.9, 9.4]
range: [0, 10]
density: mu*exp(-(x - 5)^2) + b
extended: true
parameters:
  mu: {start: 1, bounds: [0, inf]}
  b: {start: 1, bounds: [0.01, inf]}
