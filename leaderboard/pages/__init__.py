"""The generated tables and site."""
