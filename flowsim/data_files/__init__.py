"""Users' numbers, from CSV, NumPy, MATLAB and Matrix Market files."""

from flowsim.data_files.reading import read_array, read_named, read_starts

__all__ = ["read_array", "read_named", "read_starts"]
