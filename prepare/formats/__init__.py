"""Other people's layouts, read and written."""
