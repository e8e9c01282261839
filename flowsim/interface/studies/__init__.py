"""Studies: work described as data, by a scenario file, by flags or by a stored result."""
