"""The HTML report: scores → findings (bounded in size) → the verdict and figures → one page."""
