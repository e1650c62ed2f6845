"""`peerd report`: gather a study from a home, lay it out once, and show it as text or HTML."""
