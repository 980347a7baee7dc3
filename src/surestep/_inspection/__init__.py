"""Reads threads as plain data, without the program that wrote them, for people to look at.

`sources` finds checkpoints, `steps` says what each holds, `changes` compares two of them, and
`reports` and `excerpts` cut all that down to what a table or a page shows. Nothing here writes.
"""
