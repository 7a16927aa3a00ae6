"""SMO as published: one pair at a time, chosen among all terms, in float64."""

# The compiled code knows each by its place here.
RULES = "mvp", "bamvp", "mudp", "mdp", "tmdp"
STEPS = "exact", "armijo"
