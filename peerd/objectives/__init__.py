"""What a model is asked to learn: the interface, one file for each kind, and their chooser."""
