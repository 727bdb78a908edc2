"""The predictors. Each has its equation, its own state and one `step`, in a file of its own.

A step learns from the forecast that has come due, and makes the next. Every array of a state has
an axis for the tracks that use that predictor, then one for the nodes.
"""
