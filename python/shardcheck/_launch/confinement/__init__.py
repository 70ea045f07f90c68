"""Keeping a script from the user's files, the network and ranks of its own."""
