"""What turns features into class scores."""
