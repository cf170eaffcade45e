"""The command line: one adapter that makes a command of a function, and the list of commands."""
