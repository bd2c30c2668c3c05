"""Label the tool selections in real traffic, and derive accuracy and test cases from the labels."""
