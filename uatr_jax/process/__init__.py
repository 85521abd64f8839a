"""The process that the library runs in: its threads, console and fellow hosts."""
