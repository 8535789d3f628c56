"""Fitting kernel PCA. Only `transformer` imports scikit-learn, which takes a second to load."""
