"""The subcommands. Each module has a help docstring, ``add_arguments`` and ``run_command``."""
