"""Preprocessing of raw scans: motion, slice timing, echoes, registration and confounds.

Coordinates are RAS millimetres. A transform maps points of the fixed space to the moving image.
"""
