"""Photographs that convert, but may not look as their owner expects."""

ODD_JPEG, FEW_BITS = "odd_jpeg", "few_of_16_bits"

WARNINGS = {
    ODD_JPEG: "may be slightly damaged",
    FEW_BITS: (
        "have 16 bits a channel but only low values, as a camera of 10 to 14 bits leaves them, so "
        "they come out nearly black. Scale their values to the full range, and convert again"
    ),
}
