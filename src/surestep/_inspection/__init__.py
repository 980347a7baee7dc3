"""Reads threads as plain data, without the program that wrote them, for people to look at.

`sources` finds checkpoints, `steps` says what each holds, and `transitions` how it came about.
`reports`, `timeline` and `details` cut that down to what a table or a page shows, and `search`
finds words in it. Nothing writes.
"""
