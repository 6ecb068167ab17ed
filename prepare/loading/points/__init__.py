"""KPConv's input pipeline: sampling, augmentation, the pyramid, and calibration."""
