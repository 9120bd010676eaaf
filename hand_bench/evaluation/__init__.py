"""Counting pixels, and the scores and result file that follow from the counts."""
