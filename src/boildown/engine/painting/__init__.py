"""Sets for pretrained models. The method chooses blends of photos, and a picture is painted for each."""
