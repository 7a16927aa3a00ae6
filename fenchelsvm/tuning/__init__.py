"""Choosing hyperparameters by cross-validation: by its gradient, or on a grid."""
