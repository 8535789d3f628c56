"""From "something is wrong" to what it is and how long is left: predictors and fault modes."""
