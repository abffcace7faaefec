"""Arguments in, report out. Only this package and `cli` print."""
