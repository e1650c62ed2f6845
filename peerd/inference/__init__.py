"""What a user takes away from training: figures, predictions and an export."""
