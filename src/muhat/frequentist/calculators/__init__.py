"""The ways to a statistic's distribution: formulas, saddle points, sums and toys."""
