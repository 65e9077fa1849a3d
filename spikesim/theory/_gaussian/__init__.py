"""Means of functions of Gaussian variables, and the limits of PCA."""
