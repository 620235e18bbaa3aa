"""Estimators, their results, and projections of one model onto another."""
