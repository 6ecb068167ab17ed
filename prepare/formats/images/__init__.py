"""Image files, and the annotations, lists and packs that go with them."""

Size = tuple[int, int]  # An image's height and width.
