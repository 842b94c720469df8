"""Video, still images and the models that encode them. Knows no dataset."""
