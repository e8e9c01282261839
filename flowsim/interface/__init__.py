"""Work asked for as data: by a scenario, a stored result or the command."""
