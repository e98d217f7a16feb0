"""What leaves the program: summaries, plots and files."""
