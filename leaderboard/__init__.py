"""Submissions, their checks, and the generated table and site."""
