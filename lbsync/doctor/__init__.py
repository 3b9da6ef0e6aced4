"""Checks of access and set-up. They change nothing, and one that fails stops no other.

`reading.py` fills one `Facts`. A check is a function of that, and has a row in `examination.py`.
"""
