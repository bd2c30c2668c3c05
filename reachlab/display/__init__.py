"""Text, HTML and plot output that escapes text from users and models."""
