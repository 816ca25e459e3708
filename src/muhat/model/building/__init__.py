"""Models from the arrays, histograms and options that users give."""
