"""History → steps → healthy steps → normal behaviour and limits. trainer.py shows the order."""
