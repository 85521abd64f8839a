"""The process that the library runs in: its settings, threads, console and fellow hosts."""
