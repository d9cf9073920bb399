"""One answer from the fits of several imputed data sets."""
