"""Physical constants. The command line imports this, so it needs no NumPy."""

PION_MASS = 0.13957  # GeV
GEV_PER_TESLA_METRE = 0.299792458
