# Mass and decay time, with each event's own time error dt.
kind: unbinned
table: decays.csv
range: {m: [5100, 5600], t: [-0.5, 12], dt: [0, 1]}
shapes:
  - shape: product
    events: signal
    shapes:
      - {shape: gaussian, observable: m, mean: mass, sigma: width}
      - shape: decay
        observable: t
        lifetime: tau
        resolution: &resolution {shape: gaussian, mean: 0, sigma: scale*dt}
  - shape: product
    events: background
    shapes:
      - {shape: exponential, observable: m, slope: slope}
      - {shape: decay, observable: t, lifetime: tau_b, resolution: *resolution}
parameters:
  scale: 1
