"""The zoo's subcommands. Modules here import heavy libraries only inside a command."""
