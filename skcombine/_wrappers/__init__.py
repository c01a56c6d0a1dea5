"""Estimators around a combiner, which choose its decision or stop asking early."""
