"""agent.yaml, and the strict YAML loader that the trainer's files use too."""
