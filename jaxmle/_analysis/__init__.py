"""What follows a fit: uncertainty, identifiability and model choice."""
