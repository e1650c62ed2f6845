"""What all sites agree on (the task) and what each decides alone (its config)."""
