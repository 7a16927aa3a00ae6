"""The declaration of a training problem: regularizer, operator and loss."""
