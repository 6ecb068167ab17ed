"""Users' own point clouds, and labelled scenes."""
