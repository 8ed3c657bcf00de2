"""What `show`, `gen` and `check` do: reading source files, without running any of their code."""
