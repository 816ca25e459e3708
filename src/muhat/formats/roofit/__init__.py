"""RooFit's models, from a RooWorkspace or an HS3 file, as a graph that becomes a description."""
