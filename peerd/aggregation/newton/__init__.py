"""Fitting a linear model by Newton steps, each from one sum over the sites."""
