"""Watching an unchanged PyTorch script, and replaying what its ranks did on one rank.

`task.py` puts together what each kind of run needs. docs/records.md describes the files.
"""
