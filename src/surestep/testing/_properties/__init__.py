"""Searches for a story that breaks one of a user's properties.

`check` runs the search. For each story, a `director.Player` steers the graph and makes the choices
of the model, the tools and the person, whose calls reach it through `stand_ins`. `choices` draws
those choices from Hypothesis, or reads them from the script of an earlier story.
"""
