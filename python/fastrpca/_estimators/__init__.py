"""The scikit-learn estimators, one per module."""
