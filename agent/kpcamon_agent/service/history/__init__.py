"""The steps that the gateway keeps of each asset, to train again from."""
