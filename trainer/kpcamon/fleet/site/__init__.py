"""One export with every machine's tags in it → a model for each machine, a fleet.yaml and an agent.yaml."""
