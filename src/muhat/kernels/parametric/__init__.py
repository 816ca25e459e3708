"""The nodes of the expression graph that depend on observables, run over chunks of events."""
