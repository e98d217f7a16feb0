"""What a model is, where its parameters live, and how data come in."""
