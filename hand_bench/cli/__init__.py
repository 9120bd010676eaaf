"""The `hand-bench` command. Modules here import heavy libraries only inside a command."""
