"""What turns features into class scores, and class scores into a confidence."""
