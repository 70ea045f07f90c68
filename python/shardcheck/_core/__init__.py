"""Meshes, names, placements, reports and the program. It imports no other folder."""
