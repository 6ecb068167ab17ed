"""Face recognition sets: labelled faces to train on, and pairs to verify."""
