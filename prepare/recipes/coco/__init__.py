"""Object detection sets in COCO's format, official or exported by a labelling tool."""
