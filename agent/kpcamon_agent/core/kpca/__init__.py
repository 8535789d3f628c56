"""Kernel PCA: rows to scores, T² and SPE. It serves the monitor, the predictor and `kpcamon.KernelPCA`."""
