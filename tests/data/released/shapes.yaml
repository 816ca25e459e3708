kind: unbinned
events: [0.7, 2.2, 4.8, 5.0, 5.1, 6.9, 9.4]
range: [0, 10]
shapes:
  - {shape: gaussian, mean: 5, sigma: 0.3, events: mu}
  - {shape: uniform, events: b}
