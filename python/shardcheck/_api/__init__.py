"""The public functions. They launch and record ranks, and hand the records to the program."""
