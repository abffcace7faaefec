"""The command line: arguments in, report out. Only this package prints."""
