"""History → steps → healthy steps → reference, kernel and limits. trainer.py shows the order."""
