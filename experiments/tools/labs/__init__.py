"""The labs of a course: a variant of each for every student, and the grading of what they hand in."""
