"""Images with masks. Cityscapes shares `columns`, `layers` and `preview`."""
