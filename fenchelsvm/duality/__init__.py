"""The rule that derives a dual, its numeric form, and its optimality conditions."""
