"""What people look at in a browser: the dataset card and the review page."""
