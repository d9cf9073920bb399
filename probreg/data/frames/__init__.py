"""Users' frames, their columns and their labels."""
