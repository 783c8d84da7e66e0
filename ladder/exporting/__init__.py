"""Write a step as one file that needs nothing of this project."""
